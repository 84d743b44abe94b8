#include "runtime/proxy/state.h"

void weft_page_lists_add(weft_page_lists *lists, weft_page_list *list) {
  list->next = NULL;
  *(lists->first ? &lists->last->next : &lists->first) = list;
  lists->last = list;
}

weft_page_list *weft_page_lists_take(weft_page_lists *lists) {
  weft_page_list *list = lists->first;
  lists->first = list->next;
  return list;
}

size_t weft_pages_find_outside(const weft_page *pages, size_t count, uint64_t page_bytes, uint64_t to_bytes,
                               uint64_t from_bytes) {
  if (page_bytes > to_bytes || page_bytes > from_bytes) return 0;
  /* A first pass with no branch, since a GPU copies a page in a few nanoseconds. Any excess sets the top bit. */
  typedef uint64_t offsets __attribute__((vector_size(sizeof *pages), aligned(8), may_alias));
  offsets last = {to_bytes - page_bytes, from_bytes - page_bytes}, excess = {0};
#pragma GCC unroll 4
  for (size_t i = 0; i < count; i++) {
    offsets page = ((const offsets *)pages)[i];
    excess |= page | (last - page);
  }
  size_t i = (excess[0] | excess[1]) >> 63 ? 0 : count;
  while (i < count && pages[i].to <= last[0] && pages[i].from <= last[1]) i++;
  return i;
}

weft_copy_op weft_pages_op(const weft_port *port, weft_library_packing packed, weft_dual_address list, size_t count,
                           size_t page_bytes) {
  weft_dual_address own = weft_dual_address_in(&port->window->registration.memory, 0);
  weft_dual_address other = weft_dual_address_at(list.base, list.host, count * sizeof(weft_page));
  if (packed == WEFT_PACKED_NEITHER) other = (weft_dual_address){port->remote.base, port->remote.host};
  bool outward = packed == WEFT_PACKED_TO;
  return (weft_copy_op){
      WEFT_COPY_OP_PAGES, outward ? other : own, outward ? own : other, page_bytes, count, list, packed};
}

bool weft_pages_interpret(const weft_port *port, const weft_bounce_message *message, weft_dual_address list,
                          weft_copy_op *op) {
  bool pull = message->kind == WEFT_BOUNCE_PULL_PAGES, get = message->kind == WEFT_BOUNCE_GET_PAGES;
  uint64_t own = port->window->registration.memory.bytes, count = message->value, bytes = message->bytes;
  if (!port->conn->ports->kernels || message->kind > WEFT_BOUNCE_PULL_PAGES || (pull && !port->remote.base))
    return false;
  if (!bytes || bytes > own || !count ||
      count > port->conn->bounce.data_bytes / (sizeof(weft_page) + (pull ? 0 : bytes)))
    return false;
  if (weft_pages_find_outside((const weft_page *)list.host, count, bytes, get ? port->remote_bytes : own,
                              get ? own : port->remote_bytes) < count)
    return false;
  *op = weft_pages_op(port, pull ? WEFT_PACKED_NEITHER : get ? WEFT_PACKED_TO : WEFT_PACKED_FROM, list, count, bytes);
  return true;
}

/* The notification goes first, so that it is ahead of the goodbye of a program that leaves once it has its ticket. */
void weft_port_complete_list(weft_port *port) {
  WEFT_SCOPED weft_page_list *list = weft_page_lists_take(&port->lists);
  if (list->notification_bytes)
    weft_mesh_post(port->conn->ports->comm->bootstrap->mesh, port->conn->connection.peer, WEFT_TAG_MESSAGE,
                   list->pages + list->count, list->notification_bytes);
  __atomic_store_n(list->completed, list->ticket, __ATOMIC_RELEASE);
}
