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

/* Rank r reads slice r of every input, and writes its reduction to every output. Nothing is copied. */
WEFT_INLINE bool reduce_directly(turn t, char *const *in, char *const *out) {
  const launch *a = t.args;
  size_t slice = (a->bytes + (size_t)t.ranks * SLICE_ALIGNMENT - 1) / SLICE_ALIGNMENT / t.ranks * SLICE_ALIGNMENT;
  size_t mine = a->rank * slice;
  weft_combine(weft_grid(), weft_listed(out, mine, t.ranks), weft_listed(in, mine, t.ranks),
               weft_slice_bytes(slice, a->bytes, a->rank), a->type, a->op, NULL);
  return weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
}

/* A block stages its share of the buffer in pieces, each cut into one slice for each rank. */
typedef struct piece {
  size_t start, bytes, slice;
  size_t stage; /* where in scratch: a slice for each rank to send to. The owner's own holds its result */
} piece;

WEFT_INLINE piece piece_at(turn t, int index) {
  const launch *a = t.args;
  uint32_t block = weft_block_index(), whole = t.ranks * (uint32_t)a->slice;
  uint32_t bytes = (uint32_t)weft_slice_bytes(whole, weft_slice_bytes(a->share, a->bytes, (int)block), index);
  uint32_t lines = (bytes + t.ranks * SLICE_ALIGNMENT - 1) / (t.ranks * SLICE_ALIGNMENT);
  piece p = {block * a->share + (size_t)index * whole, bytes, (size_t)lines * SLICE_ALIGNMENT,
             a->staging + (size_t)(2 * block + index % 2) * whole};
  return p;
}

/* A pipeline with one barrier a step: scatter piece i to its owners, reduce piece i - 1, fetch piece i - 2.
 * The slices that a step writes were last read before the previous barrier, so two stages are enough. */
WEFT_INLINE bool reduce_staged(turn t, char **results) {
  const launch *a = t.args;
  weft_group block = weft_block();
  for (int r = (int)block.index; r < t.ranks; r += (int)block.size) results[r] = t.scratch[r] + r * a->slice;
  WEFT_ROLLED
  for (int step = 0;; step++) {
    piece p = piece_at(t, step);
    weft_copy_each(block, weft_without_own(weft_listed(t.scratch, p.stage + a->rank * a->slice, t.ranks), a->rank),
                   weft_strided(a->in + p.start, p.slice, t.ranks), p.slice, p.bytes, NULL);
    if (step >= 1) {
      p = piece_at(t, step - 1);
      char *stage = (char *)a->head + p.stage;
      size_t mine = p.start + a->rank * p.slice;
      weft_combine(block, weft_with_own(weft_strided(stage + a->rank * a->slice, 0, 2), 1, a->out + mine),
                   weft_with_own(weft_strided(stage, a->slice, t.ranks), a->rank, a->in + mine),
                   weft_slice_bytes(p.slice, p.bytes, a->rank), a->type, a->op, NULL);
    }
    bool last = !p.bytes;
    if (step >= 2) {
      p = piece_at(t, step - 2);
      weft_copy_each(block, weft_without_own(weft_strided(a->out + p.start, p.slice, t.ranks), a->rank),
                     weft_listed(results, p.stage, t.ranks), p.slice, p.bytes, NULL);
    }
    if (last) return true;
    if (!weft_barrier_sync(block, &a->barrier, weft_block_index())) return false;
  }
}

WEFT_INLINE void bulk(const launch *a, int ranks) {
  WEFT_SHARED char *in[WEFT_MAX_DOMAIN], *out[WEFT_MAX_DOMAIN];
  turn t = enter(a, ranks, NULL);
  bool reachable = true, ok = shake_hands(t, in, out, &reachable);
  if (ok) ok = weft_block_all(reachable) ? reduce_directly(t, in, out) : reduce_staged(t, in);
  leave(t, ok);
}

KERNEL_FAMILY(weft_allreduce_bulk, bulk)
