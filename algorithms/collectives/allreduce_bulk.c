/* Allreduce of raw data between barriers, for calls whose time is mostly bandwidth.
 * Block b of each rank meets only block b of the others, on barrier slot b. */
#include "algorithms/collectives/turn.h"

/* Where `peer`'s buffer lies for this rank, or NULL if it is in no window. Clears `ok` if the place is not real. */
WEFT_INLINE char *locate(const launch *a, int peer, uint64_t place, bool *ok) {
  if (!place) return NULL;
  uint64_t id = place % (1U << WEFT_WINDOW_ID_BITS), offset = place >> WEFT_WINDOW_ID_BITS;
  weft_span span = a->windows[id % WEFT_MAX_WINDOWS * a->ranks + peer];
  if (span.window != id) weft_fail(a->watch, WEFT_FAULT_WINDOW, peer, id, 0, 0, 0);
  *ok = *ok && span.window == id && weft_within(a->watch, peer, offset, a->bytes, span.bytes);
  return span.base + offset;
}

/* Checks every peer's call, and lists its buffers. Clears `reachable` unless all of them are in windows. */
WEFT_INLINE bool shake_hands(turn t, char **in, char **out, bool *reachable) {
  const launch *a = t.args;
  bool ok = !t.stop;
  WEFT_ROLLED
  for (int peer = (int)weft_thread_index(); peer < t.ranks && ok; peer += (int)weft_block_threads()) {
    descriptor theirs = a->call;
    ok = peer == a->rank || hear_from(t, peer, &theirs);
    if (!ok) break;
    in[peer] = locate(a, peer, theirs.in, &ok);
    out[peer] = locate(a, peer, theirs.out, &ok);
    *reachable &= theirs.in && theirs.out;
    weft_load_acquire(&mailbox(t, a->head, peer)->low); /* the peer's input was written before its descriptor */
  }
  return weft_block_all(ok);
}

/* Memory would stand idle during the handshake, so it fetches the start of each slice of this rank's input. */
WEFT_INLINE void warm_input(turn t) {
  const launch *a = t.args;
  weft_group grid = weft_grid();
  WEFT_UNROLL
  for (int i = 0; i < WEFT_IN_FLIGHT; i++) {
    size_t within = ((size_t)(i / t.ranks) * grid.size + grid.index) * 32, at = i % t.ranks * a->direct_slice + within;
    if (within < a->direct_slice && at < a->bytes) weft_prefetch(a->in + at);
  }
}

/* Rank r reads slice r of every input, and writes its reduction to every output. Nothing is copied. */
WEFT_INLINE bool reduce_directly(turn t, char *const *in, char *const *out) {
  const launch *a = t.args;
  size_t mine = a->rank * a->direct_slice;
  combine(t, weft_grid(), listed(t, out, mine), listed(t, in, mine),
          weft_slice_bytes(a->direct_slice, a->bytes, a->rank));
  return weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
}

/* A block stages its share of the buffer in pieces, each cut into one slice for each rank. */
typedef struct piece {
  size_t start, bytes, slice;
  size_t inboxes, result; /* where in each rank's scratch: a slice for each rank to send to, and one for their sum */
} piece;

WEFT_INLINE piece piece_at(turn t, int index) {
  const launch *a = t.args;
  uint32_t block = weft_block_index(), whole = t.ranks * (uint32_t)a->slice;
  uint32_t bytes = (uint32_t)weft_slice_bytes(whole, weft_slice_bytes(a->share, a->bytes, (int)block), index);
  uint32_t lines = (bytes + t.ranks * SLICE_ALIGNMENT - 1) / (t.ranks * SLICE_ALIGNMENT);
  size_t stage = (STAGES * block + index % STAGES) * a->slice;
  piece p = {block * a->share + (size_t)index * whole, bytes, (size_t)lines * SLICE_ALIGNMENT,
             a->inboxes + stage * t.ranks, a->results + stage};
  return p;
}

/* Step i of the pipeline: scatter piece i to its owners, reduce piece i - 2, fetch the results of piece i - 4. */
WEFT_INLINE void move_pieces(turn t, int step) {
  const launch *a = t.args;
  weft_group block = block_movers();
  if (step < a->pieces) {
    piece p = piece_at(t, step);
    weft_copy_each(block, weft_without_own(listed(t, t.scratch, p.inboxes + a->rank * a->slice), a->rank),
                   strided(t, a->in + p.start, p.slice), p.slice, p.bytes, NULL);
  }
  if (step >= 2 && step - 2 < a->pieces) {
    piece p = piece_at(t, step - 2);
    char *scratch = (char *)a->head;
    size_t mine = p.start + a->rank * p.slice;
    combine(t, block, weft_with_own(weft_strided(scratch + p.result, 0, 2), 1, a->out + mine),
            weft_with_own(strided(t, scratch + p.inboxes, a->slice), a->rank, a->in + mine),
            weft_slice_bytes(p.slice, p.bytes, a->rank));
  }
  if (step >= 4) {
    piece p = piece_at(t, step - 4);
    weft_copy_each(block, weft_without_own(strided(t, a->out + p.start, p.slice), a->rank),
                   listed(t, t.scratch, p.result), p.slice, p.bytes, NULL);
  }
}

/* While the movers take a step, the steward takes the barrier that publishes the step before. So what is written
 * in step i can be read in step i + 2, and its place can be written again in step i + 4. */
WEFT_INLINE bool reduce_staged(turn t) {
  const launch *a = t.args;
  WEFT_ROLLED
  for (int step = 0; step < a->pieces + 4; step++) {
    bool ok = true, idle_before = step == 2 && a->pieces == 1;
    if (!is_steward()) move_pieces(t, step);
    else if (step == 0) ok = agree(t);
    else if (step < a->pieces + 3 && !idle_before) ok = weft_barrier_sync(weft_warp(), &a->barrier, weft_block_index());
    if (!weft_block_all(ok)) return false;
  }
  return true;
}

WEFT_INLINE void bulk(turn t) {
  WEFT_SHARED char *in[WEFT_MAX_DOMAIN], *out[WEFT_MAX_DOMAIN];
  const launch *a = t.args;
  /* A rank whose own buffers are out of reach knows the outcome without a handshake. */
  bool reachable = a->call.in && a->call.out;
  if (reachable) warm_input(t);
  bool ok = !reachable || shake_hands(t, in, out, &reachable);
  if (ok) ok = weft_block_all(reachable) ? reduce_directly(t, in, out) : reduce_staged(t);
  leave(t, ok);
}

KERNEL_FAMILY(weft_allreduce_bulk, BULK_THREADS, bulk)
