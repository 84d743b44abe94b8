/* Several collectives in one turn. Each warp takes pieces of the calls through three phases: it sends all of them,
 * reduces all, and gathers all. So the calls' latencies overlap. The data goes as packets, or raw through the staging
 * area with barriers between the phases.
 *
 * Ranks need not have the same groups. If theirs differ, each call takes a turn of its own within the launch, in which
 * it sends and receives the packets that the kernels of packets.h do. */
#define WEFT_128_REGISTERS 1 /* of the kernels that move raw data */
#include "algorithms/collectives/kernels/group.h"

#include <weft/collectives/steps.h>

/* A warp's work: from `from` to `to`, as the calls' `starts` count. */
typedef struct share {
  const grouped_call *calls;
  const uint32_t *starts;
  int first; /* the call that has `from` */
  uint32_t from, to;
} share;

/* The same stretch of each of a call's parts or slices. */
typedef struct piece {
  grouped_call call;
  uint32_t start, bytes;
} piece;

WEFT_INLINE uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }
WEFT_INLINE uint32_t divide_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

/* Neighbouring shares go to different blocks, so that a small group is spread over the SMs. The steward has none. */
WEFT_INLINE share share_of(const grouped_call *calls, const uint32_t *starts, int count, bool packets) {
  uint32_t warps = weft_grid_movers().size / weft_warp_size(), grain = weft_warp_size() * group_unit(packets);
  uint32_t warp = weft_thread_index() / weft_warp_size() * weft_grid_blocks() + weft_block_index();
  uint32_t end = starts[count], each = divide_up(end, warps * grain) * grain;
  share s = {calls, starts, 0, smaller(warp * each, end), smaller((warp + 1) * each, end)};
  if (s.from == s.to) return s;
  s.first = (int)(s.from / grain * count / divide_up(end, grain)); /* which is right if the calls are equally long */
  while (starts[s.first] > s.from) s.first--;
  while (starts[s.first + 1] <= s.from) s.first++;
  return s;
}

/* Takes the next piece off a share. */
WEFT_INLINE bool next_piece(share *s, piece *p) {
  WEFT_ROLLED
  while (s->from < s->to) {
    uint32_t before = s->starts[s->first];
    p->call = s->calls[s->first];
    p->start = s->from - before;
    s->from = s->starts[++s->first];
    uint32_t end = smaller(smaller(s->from, s->to) - before, p->call.two_shots ? p->call.slice : p->call.bytes);
    p->bytes = end - p->start;
    if (p->start < end) return true;
  }
  return false;
}

/* Two ranks copy between single buffers, for which the data path has its shortest loop. */
WEFT_INLINE bool is_pair(weft_turn t) { return t.unrolled && t.ranks == 2; }

/* Raw data that several peers need is written once, to the sender's own first inbox, and they pull it from there. */
WEFT_INLINE bool is_pulled(weft_turn t, piece p, int row, bool packets) {
  weft_collective c = (weft_collective)p.call.collective;
  return !packets && t.ranks != 2 && (row || c == WEFT_ALLGATHER || c == WEFT_BROADCAST);
}

/* A call's inboxes lie as weft_inbox has them. Raw data takes half the room. */
WEFT_INLINE size_t inbox(weft_turn t, piece p, int row, int sender, bool packets) {
  uint32_t before = p.call.inboxes + (row * t.ranks + sender) * p.call.slice + p.start;
  return packets ? weft_turn_packets(t) + 2 * before : t.task->staging + before;
}

WEFT_INLINE weft_operands as_sent(weft_turn t, weft_operands raw, int sender, bool packets) {
  return packets ? weft_as_packets(raw, t.flag, sender) : raw;
}

WEFT_INLINE weft_operands inbox_between(weft_turn t, piece p, int row, int sender, int receiver, bool packets) {
  bool pulled = is_pulled(t, p, row, packets);
  char *at = t.scratch[pulled ? sender : receiver] + inbox(t, p, row, pulled ? 0 : sender, packets);
  return as_sent(t, weft_buffer(at), sender, packets);
}

WEFT_INLINE weft_operands inboxes_on_peers(weft_turn t, piece p, int row, bool packets) {
  return as_sent(t, weft_on_ranks(t, t.scratch, inbox(t, p, row, t.task->rank, packets)), 0, packets);
}

WEFT_INLINE weft_operands inboxes_here(weft_turn t, piece p, int row, bool packets) {
  char *first = (char *)t.task->head + inbox(t, p, row, 0, packets);
  return as_sent(t, weft_by_rank(t, first, (packets ? 2 : 1) * p.call.slice), 0, packets);
}

/* From one rank's stretch of a buffer to the next's, or 0 if all have the same. */
WEFT_INLINE uint32_t stride_of(piece p, bool has_parts) {
  return p.call.two_shots ? p.call.slice : has_parts ? p.call.bytes : 0;
}

/* The length of that rank's stretch. In two shots the buffer may end within it, or before. */
WEFT_INLINE uint32_t bytes_of(piece p, int rank) {
  return smaller(p.bytes, p.call.bytes - smaller(rank * stride_of(p, false) + p.start, p.call.bytes));
}

/* Copies each peer's stretch. The data path is slower if the last is empty, so a list that may be shortened is. */
WEFT_INLINE bool copy_stretches(weft_turn t, piece p, weft_operands to, weft_operands from) {
  uint32_t total = t.ranks * p.bytes;
  WEFT_ROLLED
  for (int r = t.ranks - 1; r >= 0 && bytes_of(p, r) < p.bytes; r--) {
    total -= p.bytes - bytes_of(p, r);
    if (!t.unrolled && r && !bytes_of(p, r)) to.count = from.count = r;
  }
  return weft_copy_each(weft_warp(), weft_without_own(to, t.task->rank), from, p.bytes, total, t.task->watch);
}

WEFT_INLINE bool send_to_peers(weft_turn t, piece p, const char *in, uint32_t stride, bool packets) {
  int rank = t.task->rank;
  bool to_root = weft_to_root((weft_collective)p.call.collective);
  if (to_root || is_pair(t) || is_pulled(t, p, 0, packets)) {
    int peer = to_root ? (int)p.call.root : !rank;
    return peer == rank || weft_copy(weft_warp(), inbox_between(t, p, 0, rank, peer, packets),
                                     weft_buffer(in + peer * stride), bytes_of(p, peer), t.task->watch);
  }
  weft_operands to = inboxes_on_peers(t, p, 0, packets);
  if (stride || !packets) return copy_stretches(t, p, to, weft_by_rank(t, in, stride));
  return weft_copy(weft_warp(), weft_without_own(to, rank), weft_buffer(in), p.bytes, t.task->watch);
}

WEFT_INLINE bool send_piece(weft_turn t, piece p, bool packets) {
  weft_collective c = (weft_collective)p.call.collective;
  if (!p.call.in) return true;
  uint32_t rank = t.task->rank, stride = stride_of(p, weft_in_has_parts(c));
  if (!send_to_peers(t, p, p.call.in + p.start, stride, packets)) return false;
  if (weft_reduces(c) || !p.call.out) return true;
  const char *own_in = p.call.in + p.start + rank * stride;
  char *own_out = p.call.out + p.start + rank * stride_of(p, weft_out_has_parts(c));
  return own_in == own_out || weft_copy(weft_warp(), weft_buffer(own_out), weft_buffer(own_in), p.bytes, NULL);
}

/* In two shots the result also goes to the second row of inboxes. */
WEFT_INLINE weft_operands results_of(weft_turn t, piece p, bool packets) {
  int rank = t.task->rank;
  weft_operands to = packets ? inboxes_on_peers(t, p, 1, true) : inbox_between(t, p, 1, rank, !rank, false);
  to.count = !p.call.two_shots ? 1 : packets ? t.ranks : 2;
  int own = !p.call.two_shots ? 0 : packets ? rank : 1;
  return weft_rolled(weft_with_own(to, own, p.call.out + p.start + rank * stride_of(p, false)), true);
}

WEFT_INLINE bool reduce_piece(weft_turn t, piece p, bool packets) {
  weft_collective c = (weft_collective)p.call.collective;
  if (!weft_reduces(c) || !p.call.out) return true;
  int rank = t.task->rank;
  bool averages = p.call.op == WEFT_AVERAGE;
  weft_op op = p.call.op > WEFT_MAX ? WEFT_SUM : (weft_op)p.call.op;
  weft_reduction how = {(weft_type)p.call.type, op, t.task->how.accumulation};
  weft_weights weights = {t.factors, averages && t.ranks > 1 ? divisor_of(t.ranks, how.type) : 0};
  const char *own = p.call.in + p.start + rank * stride_of(p, weft_in_has_parts(c));
  weft_operands from = weft_with_own(inboxes_here(t, p, 0, packets), rank, own);
  return weft_combine_as(weft_warp(), results_of(t, p, packets), from, bytes_of(p, rank), how, weights, p.call.common,
                         t.task->watch);
}

WEFT_INLINE bool gather_piece(weft_turn t, piece p, bool packets) {
  weft_collective c = (weft_collective)p.call.collective;
  if ((weft_reduces(c) && !p.call.two_shots) || !p.call.out) return true;
  int rank = t.task->rank, row = p.call.two_shots;
  uint32_t stride = stride_of(p, weft_out_has_parts(c));
  char *out = p.call.out + p.start;
  if (weft_from_root(c) || is_pair(t)) {
    int peer = weft_from_root(c) ? (int)p.call.root : !rank;
    return peer == rank || weft_copy(weft_warp(), weft_buffer(out + peer * stride),
                                     inbox_between(t, p, row, peer, rank, packets), bytes_of(p, peer), t.task->watch);
  }
  weft_operands to = weft_by_rank(t, out, stride);
  if (is_pulled(t, p, row, packets))
    return copy_stretches(t, p, to, weft_on_ranks(t, t.scratch, inbox(t, p, row, 0, false)));
  return copy_stretches(t, p, to, inboxes_here(t, p, row, packets));
}

/* Each defines a phase, which takes every piece of a share through `step`. */
#define PHASE(name, step)                                     \
  WEFT_INLINE bool name(weft_turn t, share s, bool packets) { \
    WEFT_ROLLED                                               \
    for (piece p; next_piece(&s, &p);)                        \
      if (!step(t, p, packets)) return false;                 \
    return true;                                              \
  }

PHASE(send_all, send_piece)
PHASE(reduce_all, reduce_piece)
PHASE(gather_all, gather_piece)

/* The block's task for a call that is taken alone. The whole block asks, once it has finished with the last. */
WEFT_INLINE const weft_task *task_alone(const group_task *g, int index, bool is_first) {
  WEFT_SHARED weft_task a;
  weft_block_sync();
  if (weft_thread_index() == 0) {
    grouped_call call = g->calls[index];
    if (is_first) a = g->task;
    a.collective = (weft_collective)call.collective;
    a.how.type = (weft_type)call.type;
    a.call.count = call.bytes / weft_type_bytes(a.how.type);
    a.call.form = call.form;
    a.call.out = WEFT_OUT_OF_REACH;
    a.in = call.in;
    a.stride = call.bytes;
    a.whole_out = call.out;
    a.whole_bytes = call.out ? a.stride * (weft_out_has_parts(a.collective) ? a.ranks : 1) : 0;
    a.keeps_values = !weft_reduces(a.collective) || (a.ranks == 1 && !a.premultiplied);
  }
  weft_block_sync();
  return &a;
}

/* The first block to fail says so before it leaves, and fills the outputs from call `first` on once all have left. */
WEFT_OUTLINE void leave_failed(const group_task *g, int first) {
  weft_scratch_head *head = g->task.head;
  weft_healthy(g->task.watch, weft_load_relaxed(&g->task.watch->stop)); /* the host may not know yet */
  uint64_t end = weft_epoch_end(weft_epoch_read(&head->epoch));
  bool fills = !weft_block_all(weft_thread_index() != 0 || weft_exchange(&head->poisoner, end) == end);
  uint64_t epoch = weft_leave_fenced(&head->epoch);
  if (!fills) return;
  weft_await_own_blocks(&head->epoch, epoch);
  WEFT_ROLLED
  for (int i = first; i < g->count; i++) weft_poison_output(task_alone(g, i, i == first), NULL, g->task.rank);
}

WEFT_INLINE bool leave(const group_task *g, weft_turn t, bool ok, int first) {
  ok = weft_block_all(ok && t.flag);
  if (WEFT_RARELY(!ok)) leave_failed(g, first);
  else weft_turn_leave_agreed(t, true);
  return ok;
}

/* Leaves a turn as the end of a kernel would: no block goes on before every block's writes are done. Returns whether
 * all ended well, which they must find alike, since a turn that some never entered would never end. */
WEFT_INLINE bool leave_for_next(const group_task *g, weft_turn t, bool ok, int first) {
  weft_scratch_head *head = g->task.head;
  uint64_t epoch = weft_epoch_read(&head->epoch);
  weft_block_sync();
  if (weft_thread_index() == 0) weft_fence_release();
  if (!leave(g, t, ok, first)) return false;
  weft_await_own_blocks(&head->epoch, epoch);
  /* Leaving has then cleared the packet area that the next descriptor opens to peers. */
  if ((t.flag + 2) % WEFT_SCRUB_PERIOD < 2) weft_fence();
  return weft_load_relaxed(&head->poisoner) != weft_epoch_end(epoch);
}

WEFT_INLINE void note(weft_turn t, int following) {
  const weft_task *a = t.task;
  if (weft_block_index() == 0 && weft_thread_index() == weft_movers() && t.flag)
    weft_journal_note(a->journal, t.flag, a->call.count | (uint64_t)following << GROUP_COUNT_SHIFT, a->call.form);
}

/* Goes on from a turn that has found the ranks' groups to differ. The first call keeps its shares, since other blocks
 * may still be sending an input that is also the output. */
WEFT_OUTLINE void call_one_by_one(const group_task *g, char *const *scratch, const uint64_t *factors, uint32_t flag,
                                  bool packets) {
  WEFT_SHARED grouped_call alone;
  WEFT_SHARED uint32_t starts[2];
  weft_turn t = {&g->task, g->task.ranks, false, false, scratch, factors, NULL, flag, false};
  share s = share_of(g->calls, g->starts, g->count, packets);
  s.to = smaller(s.to, g->starts[1]);
  note(t, 0);
  WEFT_ROLLED
  for (int i = 0;;) {
    bool ok = weft_block_all(weft_is_steward() ? weft_turn_agree(t) : send_all(t, s, true));
    if (g->task.multicast) weft_fence_alias(); /* a peer that calls alone may have sent by multicast */
    ok = ok && reduce_all(t, s, true) && gather_all(t, s, true);
    if (!leave_for_next(g, t, ok, i++)) return;
    if (i == g->count) return;
    if (weft_thread_index() == 0) {
      alone = g->calls[i];
      alone.two_shots = alone.two_shots_alone;
      alone.slice = divide_up(alone.bytes, (alone.two_shots ? t.ranks : 1) * WEFT_LINE) * WEFT_LINE;
      alone.inboxes = starts[0] = 0;
      starts[1] = alone.slice;
    }
    t = weft_turn_begin(task_alone(g, i, i == 1), scratch, t.ranks, false, false);
    s = share_of(&alone, starts, 1, true);
  }
}

WEFT_INLINE weft_turn enter(const group_task *g, int ranks, bool unrolled) {
  weft_turn t = weft_turn_enter_as(&g->task, ranks, unrolled, false);
  note(t, g->count - 1);
  return t;
}

/* The steward checks every peer's first call, and the whole block learns whether all have this group. If they have not,
 * it makes the calls or fills their outputs, and the turn is over. */
WEFT_INLINE bool all_have_group(const group_task *g, weft_turn t, bool ok, bool packets) {
  weft_group warp = weft_warp();
  bool alike = true;
  ok = ok && t.flag;
  WEFT_ROLLED
  for (int peer = (int)warp.index; weft_is_steward() && peer < t.ranks && ok; peer += (int)warp.size) {
    weft_descriptor theirs = g->task.call;
    ok = peer == g->task.rank || weft_turn_hear(t, peer, &theirs);
    alike &= theirs.out == g->task.call.out;
  }
  if (!WEFT_RARELY(!weft_block_all(ok && alike))) return true;
  if (weft_block_all(ok)) call_one_by_one(g, t.scratch, t.factors, t.flag, packets);
  else leave_failed(g, 0);
  return false;
}

/* Packets go out before the peers are heard. If their groups differ, only the first call's are read. */
WEFT_INLINE void by_packets(const group_task *g, int ranks, bool unrolled) {
  share s = share_of(g->calls, g->starts, g->count, true);
  weft_turn t = enter(g, ranks, unrolled);
  if (!all_have_group(g, t, send_all(t, s, true), true)) return;
  weft_turn_release_successor(t);
  leave(g, t, reduce_all(t, s, true) && (!g->gathers || gather_all(t, s, true)), 0);
}

/* Block b has the same shares on every rank, so it meets only block b of the others. */
WEFT_INLINE bool meet(weft_turn t) { return weft_barrier_sync(weft_block(), &t.task->barrier, weft_block_index()); }

WEFT_INLINE void staged(const group_task *g, int ranks, bool unrolled) {
  share s = share_of(g->calls, g->starts, g->count, false);
  weft_turn t = enter(g, ranks, unrolled);
  if (!all_have_group(g, t, true, false)) return;
  bool ok = weft_turn_take_staging(t) && send_all(t, s, false) && meet(t) && reduce_all(t, s, false) &&
            (!g->two_shots || meet(t)) && (!g->gathers || gather_all(t, s, false));
  leave(g, t, ok, 0);
}

#define GROUP_KERNELS(name, threads, body)                                     \
  WEFT_BOUNDED_KERNEL(name##_2, threads, group_task, g) { body(&g, 2, true); } \
  WEFT_BOUNDED_KERNEL(name##_4, threads, group_task, g) { body(&g, 4, true); } \
  WEFT_BOUNDED_KERNEL(name##_8, threads, group_task, g) { body(&g, 8, true); } \
  WEFT_BOUNDED_KERNEL(name##_any, threads, group_task, g) { body(&g, g.task.ranks, false); }

GROUP_KERNELS(weft_group_packets, PACKET_THREADS, by_packets)
GROUP_KERNELS(weft_group_staged, BULK_THREADS, staged)
