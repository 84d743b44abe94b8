/* How a block of the executor goes through its pages. Every function that returns after a barrier returns alike in the
 * whole group; between barriers, a thread that has failed does nothing. */
#pragma once

#include "algorithms/plan/executor_moves.h"

/* After that, which says how the data path is to be unrolled. */
#include <weft/device/channel.h>
#include <weft/device/switch.h>

WEFT_INLINE void fetch_page(weft_group group, const plan_arguments *plan, uint32_t number, page *to) {
  const weft_pair *from = (const weft_pair *)(plan->pages + (size_t)number * plan->page_bytes);
  WEFT_ROLLED
  for (uint32_t i = group.index; i < plan->page_bytes / sizeof *from; i += group.size)
    WEFT_MEMCPY((weft_pair *)to + i, &from[i], sizeof *from);
}

WEFT_INLINE char *callers_buffer(const runner *r, page_operand o) {
  const weft_task *task = r->turn.task;
  bool input = o.place == AT_INPUT;
  if (o.member == task->rank) return input ? (char *)task->in : task->out;
  if (o.member == EVERY_MEMBER) return input ? task->multicast_in : task->multicast_out;
  return input ? r->peers->in[o.member] : r->peers->out[o.member];
}

WEFT_INLINE char *locate(const runner *r, page_operand o, uint32_t piece) {
  const plan_arguments *plan = r->plan;
  if (o.place == AT_CHANNEL) return o.at + r->instance * sizeof(weft_channel);
  if (o.place <= AT_OUTPUT && !(r->staged && plan->shadows[o.place]))
    return callers_buffer(r, o) + (o.part * r->turn.task->stride + r->done + o.column * r->chunk + r->start);
  size_t within = o.place == AT_PACKETS ? 2 * r->start : r->start;
  if (o.place == AT_SLOTS) within = (size_t)(r->instance * o.slots + piece % o.slots) * plan->piece_bytes;
  return o.at + (r->flag % 2 ? o.flip : 0) + within;
}

/* The number 1, as weft_weights have it. */
WEFT_INLINE uint64_t factor_of_one(weft_type type) {
  return weft_is_integer(type) ? 1 : type == WEFT_F64 ? 0x3ff0000000000000 : 0x3f800000;
}

/* A thread for each operand, so that steps find their lists ready. */
WEFT_INLINE void locate_operands(const runner *r, uint32_t piece) {
  WEFT_ROLLED
  for (uint32_t i = r->group.index; i < r->page->operands; i += r->group.size) {
    page_operand o = r->page->operand[i];
    r->pointers[i] = locate(r, o, piece);
    if (r->kernel == FOR_ALL && r->turn.factors)
      r->factors[i] = o.origin == NO_MEMBER ? factor_of_one(r->turn.task->how.type) : r->turn.factors[o.origin];
  }
}

/* With a switch, one place has two addresses, and any barrier may stand between accesses by one and by the other. */
WEFT_INLINE bool meet(const runner *r, bool ok) {
  bool switched = r->kernel == FOR_ALL && r->plan->switched;
  if (switched) weft_fence_alias();
  ok = weft_all(r->group, ok);
  if (switched) weft_fence_alias();
  return ok;
}

WEFT_INLINE letters *letters_of(const weft_channel *courier, int rank) { return (letters *)courier->local + rank; }

/* The turn compares calls within a domain. These three do it with the peers of port channels beyond. */
WEFT_INLINE void write_abroad(const runner *r) {
  WEFT_ROLLED
  for (int i = (int)r->group.index; i < r->plan->abroad; i += (int)r->group.size) {
    const weft_channel *courier = &r->plan->couriers[i];
    uint64_t *call = letters_of(courier, courier->peer)->outgoing[r->flag % 2];
    uint64_t *theirs = letters_of(courier, courier->watch->rank)->incoming[r->flag % 2];
    call[0] = r->turn.task->call.count;
    call[1] = r->turn.task->call.form;
    weft_port_request(weft_thread(), courier, WEFT_REQUEST_PACKETS, (char *)theirs - courier->local,
                      (char *)call - courier->local, 2 * sizeof *call, r->flag);
  }
}

WEFT_OUTLINE bool hear_abroad(const plan_task *a, uint32_t flag, bool flushes) {
  bool ok = true;
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < a->plan.abroad && ok; i += (int)weft_block_threads()) {
    const weft_channel *courier = &a->plan.couriers[i];
    const weft_packet16 *call = (const weft_packet16 *)letters_of(courier, courier->peer)->incoming[flag % 2];
    uint64_t count, form;
    ok = weft_packet16_read_as(WEFT_WAIT_CALL, courier->watch, courier->peer, &call[0], flag, &count) &&
         weft_packet16_read_as(WEFT_WAIT_CALL, courier->watch, courier->peer, &call[1], flag, &form) &&
         weft_same_call(&a->task, &courier->peer, count, form) && (!flushes || weft_flush(weft_thread(), courier));
  }
  return ok;
}

WEFT_INLINE bool ask_proxy(const runner *r, page_step s) {
  char *const *pointers = r->pointers + s.first;
  const weft_channel *channel = (const weft_channel *)pointers[s.sources + s.targets];
  if (s.kind == STEP_FLUSH) return weft_flush(weft_thread(), channel);
  size_t bytes = length_of(r, s.least_column);
  uint32_t kind = s.kind == STEP_GET     ? WEFT_REQUEST_GET
                  : s.flags & TO_PACKETS ? WEFT_REQUEST_PACKETS
                                         : WEFT_REQUEST_PUT;
  /* Every rank lays its window out alike, so the peer's chunk is given by this rank's address for it. */
  return !bytes || weft_port_request(weft_thread(), channel, kind, pointers[1] - channel->local,
                                     pointers[0] - channel->local, bytes, r->flag);
}

/* A relaxed pair orders earlier reads: their values had arrived before the barrier, just as an earlier kernel's have,
 * and the same two calls tell ThreadSanitizer so. */
WEFT_INLINE bool signal_or_wait(const runner *r, page_step s) {
  bool relaxed = s.flags & RELAXED, ok = true;
  WEFT_ROLLED
  for (uint32_t i = r->group.index; i < s.channels && ok; i += r->group.size) {
    const weft_channel *channel = (const weft_channel *)r->pointers[s.first + i];
    if (s.kind == STEP_SIGNAL) {
      if (relaxed) weft_fence_earlier_kernels();
      weft_signal_as(weft_thread(), channel, !relaxed);
    } else {
      ok = weft_wait_as(weft_thread(), channel, !relaxed);
      if (relaxed) weft_follow_earlier_kernels(channel->arrived);
    }
  }
  return ok;
}

/* Clears `ok` in a thread that fails, and returns false once the whole group knows. */
WEFT_INLINE bool take_step(const runner *r, page_step s, bool *ok) {
  if (r->kernel == FOR_ALL && s.flags & HEARS_ABROAD)
    *ok = *ok && hear_abroad((const plan_task *)r->turn.task, r->flag, false);
  if (s.flags & BARRIER && !meet(r, *ok)) return false;
  if (s.kind <= STEP_EACH) *ok = *ok && move(r, s);
  else if (s.kind >= STEP_SIGNAL) *ok = *ok && signal_or_wait(r, s);
  else if (r->kernel == FOR_ALL && r->group.index == 0) *ok = *ok && ask_proxy(r, s);
  return (s.kind != STEP_WAIT && s.kind != STEP_FLUSH) || meet(r, *ok);
}

/* The block's first page is in shared memory. The answer may differ among threads. */
WEFT_INLINE bool run_pages(runner *r, uint32_t number, const cutting *cut, bool ok) {
  size_t piece_bytes = r->plan->piece_bytes;
  WEFT_ROLLED
  for (uint32_t piece = 0;;) {
    size_t before = piece * piece_bytes;
    r->start = r->instance * cut->share + before;
    r->span = r->page->pipelined && cut->share - before > piece_bytes ? piece_bytes : cut->share - before;
    locate_operands(r, piece);
    if (!meet(r, ok)) return false;
    WEFT_ROLLED
    for (uint32_t i = 0; i < r->page->steps; i++)
      if (!take_step(r, r->page->step[i], &ok)) return false;

    uint32_t again = r->page->again, next = r->page->next;
    if (again && ++piece < cut->pieces) next = again - 1;
    else if (!next) return ok;
    else if (again) piece = 0;
    weft_sync(r->group);
    if (next == number) continue;
    fetch_page(r->group, r->plan, number = next, r->page);
    weft_sync(r->group);
  }
}
