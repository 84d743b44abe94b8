/* Lists of pages on a port: checking them, copying them, and completing their tickets. */
#pragma once

#include "runtime/proxy/bounce.h"

/* Far from the tags of mesh.h, which count up from WEFT_TAG_STEP. */
#define WEFT_TAG_MESSAGE (UINT64_C(2) << 32)

/* One transfer of the host's. Its notification follows its pages. */
typedef struct weft_page_list {
  struct weft_page_list *next;
  uint8_t kind;                /* WEFT_REQUEST_PUT or WEFT_REQUEST_GET */
  uint64_t ticket, *completed; /* the first is stored in the second */
  weft_event *gate;            /* which must pass before the port gets the list, or NULL */
  size_t count, begun, page_bytes, notification_bytes;
  _Atomic size_t listed; /* the pages that are here so far, since the first may start while the caller adds the rest */
  weft_page pages[];
} weft_page_list;

/* The pages of a list's first part, which are few so that its copy starts early. */
enum { WEFT_FIRST_PAGES = 2048 };

typedef struct weft_page_lists {
  weft_page_list *first, *last;
} weft_page_lists;

void weft_page_lists_add(weft_page_lists *lists, weft_page_list *list);
weft_page_list *weft_page_lists_take(weft_page_lists *lists);

/* The index of the first page that does not lie within buffers of these sizes, or `count`. */
size_t weft_pages_find_outside(const weft_page *pages, size_t count, uint64_t page_bytes, uint64_t to_bytes,
                               uint64_t from_bytes);

/* The copy between the port's memory and the data that follows `list` in a slot. If neither side is packed, it is from
 * the mapping of the peer's memory instead. */
weft_copy_op weft_pages_op(const weft_port *port, weft_library_packing packed, weft_dual_address list, size_t count,
                           size_t page_bytes);

/* Returns whether a peer's message with a list asks for something that the port allows. */
bool weft_pages_interpret(const weft_port *port, const weft_bounce_message *message, weft_dual_address list,
                          weft_copy_op *op);

/* Under the lock, once the port's first list has arrived. */
void weft_port_complete_list(weft_port *port);
