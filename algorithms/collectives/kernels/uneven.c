/* Allgather and reduce-scatter of parts that differ in length. Only a rank itself knows where its parts lie, so
 * nothing goes direct. */
#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/packets.h"

/* What rank r's part has of the stretch that this launch, or this piece of it, takes of every part. */
WEFT_INLINE weft_part part_of(weft_turn t, int r, size_t start, size_t bytes) {
  weft_part whole = t.parts[r];
  size_t before = t.task->done + start, rest = whole.bytes > before ? whole.bytes - before : 0;
  weft_part part = {whole.offset + start, rest < bytes ? rest : bytes};
  return part;
}

/* The statement that follows sees each as `peer`. Ranks take them in different orders, so that no link is everybody's
 * at once. */
#define FOR_EACH_PEER(t) \
  for (int peer = ((t).task->rank + 1) % (t).ranks; peer != (t).task->rank; peer = (peer + 1) % (t).ranks)

WEFT_INLINE bool allgatherv_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  weft_group grid = weft_grid_movers();
  weft_part part = part_of(t, a->rank, 0, a->bytes);
  bool ok = weft_copy(grid, to_peers_and(t, 0, a->out + part.offset), weft_buffer(a->in), part.bytes, a->watch);
  FOR_EACH_PEER(t) {
    part = part_of(t, peer, 0, a->bytes);
    ok = ok &&
         weft_copy(grid, weft_buffer(a->out + part.offset), weft_inbox_between(t, peer, a->rank), part.bytes, a->watch);
  }
  return ok;
}

WEFT_INLINE bool reduce_scatterv_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  FOR_EACH_PEER(t) {
    weft_part part = part_of(t, peer, 0, a->bytes);
    if (!weft_copy(weft_grid_movers(), weft_inbox_between(t, a->rank, peer), weft_buffer(a->in + part.offset),
                   part.bytes, a->watch))
      return false;
  }
  weft_part own = part_of(t, a->rank, 0, a->bytes);
  return reduce_inboxes(t, a->in + own.offset, own.bytes);
}

WITH_STEWARD(allgatherv_by_packets, allgatherv_in_one_shot)
WITH_STEWARD(reduce_scatterv_by_packets, reduce_scatterv_in_one_shot)

WEFT_INLINE pipeline open_staged(weft_turn t) { return staged_pipeline(t, weft_turn_take_staging(t), 2, 1); }

WEFT_INLINE void allgatherv_staged(weft_turn t) {
  const weft_task *a = t.task;
  weft_group block = weft_block_movers();
  pipeline pipe = open_staged(t);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p)) {
      weft_part own = part_of(t, a->rank, p.start, p.bytes);
      weft_copy(block,
                weft_with_own(weft_strided((char *)a->head + a->staging + p.stage, 0, 2), 1, a->out + own.offset),
                weft_buffer(a->in + p.start), own.bytes, NULL);
    }
    if (!has_work(t, pipe, 1, &p)) continue;
    FOR_EACH_PEER(t) {
      weft_part part = part_of(t, peer, p.start, p.bytes);
      weft_copy(block, weft_buffer(a->out + part.offset), weft_buffer(t.scratch[peer] + a->staging + p.stage),
                part.bytes, NULL);
    }
  }
  close_pipeline(t, pipe);
}

WEFT_INLINE void reduce_scatterv_staged(weft_turn t) {
  const weft_task *a = t.task;
  weft_group block = weft_block_movers();
  pipeline pipe = open_staged(t);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 1, &p)) {
      weft_part own = part_of(t, a->rank, p.start, p.bytes);
      weft_turn_combine(t, block, weft_buffer(a->out + p.start),
                        weft_with_own(staged_here(t, p), a->rank, a->in + own.offset), own.bytes);
    }
    if (!has_work(t, pipe, 0, &p)) continue;
    FOR_EACH_PEER(t) {
      weft_part part = part_of(t, peer, p.start, p.bytes);
      weft_copy(block, weft_buffer(t.scratch[peer] + inbox_of(t, p, a->rank)), weft_buffer(a->in + part.offset),
                part.bytes, NULL);
    }
  }
  close_pipeline(t, pipe);
}

#define UNEVEN(name, threads, body, common) \
  WEFT_BOUNDED_KERNEL(name, threads, weft_uneven_task, a) { body(weft_turn_enter_uneven(&a, common)); }

UNEVEN(weft_allgatherv_one_shot, PACKET_THREADS, allgatherv_by_packets, true)
UNEVEN(weft_allgatherv_staged, BULK_THREADS, allgatherv_staged, true)
UNEVEN(weft_reduce_scatterv_one_shot, PACKET_THREADS, reduce_scatterv_by_packets, false)
UNEVEN(weft_reduce_scatterv_staged, BULK_THREADS, reduce_scatterv_staged, false)

/* Follows the launches that an uneven call across domains is made of, each of which knows only its own part. */
WEFT_KERNEL(weft_poison_if_failed, weft_uneven_task, a) {
  weft_watch *watch = a.task.watch;
  if (!weft_block_all(weft_thread_index() != 0 || weft_healthy(watch, weft_load_relaxed(&watch->stop))))
    weft_poison_output(&a.task, a.parts, a.task.rank);
}
