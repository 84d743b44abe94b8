/* The frame of the schedules that move raw data between barriers (NCCL's Simple protocol; TMA has no part), for calls
 * whose time is mostly bandwidth. After a handshake they use peers' buffers directly, or else a pipeline of pieces
 * through the staging area:
 *
 *   pipeline pipe = open_pipeline(t, pushes, phases, cuts);
 *   if (pipe.direct) ...;
 *   for (piece p; next_step(t, &pipe);) {
 *     if (has_work(t, pipe, 0, &p)) ...;
 *     if (has_work(t, pipe, 1, &p)) ...;
 *   }
 *   close_pipeline(t, pipe);
 *
 * Block b of each rank meets only block b of the others, on barrier slot b. While its movers take a step, its steward
 * takes the barrier that publishes the step before. So what is written in step i can be read in step i + 2, and its
 * place can be written again in step i + 4. */
#pragma once

#include <weft/collectives/steps.h>
#include <weft/device/switch.h>

#include "algorithms/collectives/kernels/kernels.h"

typedef struct pipeline {
  bool ok, direct;
  bool pushes;    /* it is direct, and writes to peers' outputs */
  bool switched;  /* it uses multicast addresses */
  int phases;     /* that a piece goes through */
  int cuts;       /* slices in a piece */
  int pieces;     /* of this block */
  uint32_t slice; /* the bytes of a whole one */
  int step;
  weft_turn_arrival arrival;
} pipeline;

typedef struct piece {
  size_t start, bytes; /* in each part */
  size_t slice;        /* the task's, or less in a short piece */
  size_t stage;        /* its place in an area that has one of the task's slices for each stage of each block */
  int index;           /* among the block's pieces */
} piece;

/* Memory would stand idle during the handshake, so it fetches the start of each of the input's `parts`. */
WEFT_INLINE void warm_input(weft_turn t, int parts, size_t stride, size_t total) {
  weft_group grid = weft_grid();
  if (!t.task->warms || weft_thread_index() < weft_warp_size()) return; /* the first warp has the handshake to make */
  WEFT_UNROLL
  for (int i = 0; i < WEFT_IN_FLIGHT; i++) {
    size_t within = ((size_t)(i / parts) * grid.size + grid.index) * 32, at = i % parts * stride + within;
    if (within < stride && at < total) weft_prefetch(t.task->in + at);
  }
}

WEFT_INLINE pipeline staged_pipeline(weft_turn t, bool ok, int phases, int cuts) {
  pipeline pipe = {
      ok, false, false, false, phases, cuts, t.task->pieces, (uint32_t)t.task->slice, -1, weft_turn_prepare_arrival(t)};
  return pipe;
}

/* After a handshake. */
WEFT_INLINE pipeline direct_or_staged(weft_turn t, uint32_t found, bool direct, bool pushes, int phases, int cuts) {
  pipeline pipe = staged_pipeline(t, found, phases, cuts);
  pipe.direct = direct, pipe.pushes = direct && pushes;
  return pipe;
}

/* For a collective that has one direct schedule, which reads inputs and may write outputs. */
WEFT_INLINE pipeline open_pipeline(weft_turn t, bool pushes, int phases, int cuts) {
  uint32_t found = weft_turn_find_buffers(t);
  bool direct = weft_has_found(found, WEFT_FOUND_INPUTS | pushes * WEFT_FOUND_OUTPUTS);
  if (!direct) weft_turn_mark_staging(t);
  return direct_or_staged(t, found, direct, pushes, phases, cuts);
}

/* By the steward. */
WEFT_INLINE bool rank_barrier(weft_turn t, pipeline *pipe) {
  if (pipe->switched) return weft_switch_sync(weft_warp(), &t.task->barrier, weft_block_index());
  return weft_turn_sync(t, &pipe->arrival, !pipe->direct || pipe->pushes);
}

/* Ends a step, and returns whether another follows. */
WEFT_INLINE bool next_step(weft_turn t, pipeline *pipe) {
  int pieces = pipe->pieces, steps = pieces + 2 * (pipe->phases - 1), ended = pipe->step++;
  if (pipe->direct || (ended < 0 && !pipe->ok)) return false;
  if (pipe->switched) weft_fence_alias();
  if (ended < 0) return true;
  bool nothing_new = ended == steps - 1 || (ended == 2 && pieces == 1);
  if (weft_is_steward()) pipe->ok = ended == 0 ? weft_turn_agree_and_release(t) : nothing_new || rank_barrier(t, pipe);
  pipe->ok = weft_block_all(pipe->ok);
  if (pipe->switched) weft_fence_alias();
  return pipe->ok && pipe->step < steps;
}

/* Whether the block has such a piece, of `pieces`. It is cut into `cuts` slices, each a multiple of `grain`, and of up
 * to `slice` bytes. */
WEFT_INLINE bool piece_at(const weft_task *a, int index, int pieces, uint32_t cuts, uint32_t slice, uint32_t grain,
                          piece *p) {
  if (index < 0 || index >= pieces) return false;
  uint32_t block = weft_block_index(), whole = cuts * slice;
  uint32_t bytes = (uint32_t)weft_slice_bytes(whole, weft_slice_bytes(a->share, a->bytes, (int)block), index);
  uint32_t grains = (bytes + cuts * grain - 1) / (cuts * grain);
  piece found = {block * a->share + (size_t)index * whole, bytes, (size_t)grains * grain,
                 (size_t)(STAGES * block + index % STAGES) * slice, index};
  *p = found;
  return true;
}

/* Whether this thread has a piece to take through `phase` in this step. */
WEFT_INLINE bool has_work(weft_turn t, pipeline pipe, int phase, piece *p) {
  return !weft_is_steward() &&
         piece_at(t.task, pipe.step - 2 * phase, pipe.pieces, pipe.cuts, pipe.slice, WEFT_LINE, p);
}

/* The offset of the piece's inbox for `sender`, where each stage has one for each rank. */
WEFT_INLINE size_t inbox_of(weft_turn t, piece p, int sender) {
  return t.task->staging + p.stage * t.ranks + sender * t.task->slice;
}

WEFT_INLINE weft_operands staged_on_peers(weft_turn t, piece p) {
  return weft_on_ranks(t, t.scratch, inbox_of(t, p, t.task->rank));
}

WEFT_INLINE weft_operands staged_here(weft_turn t, piece p) {
  return weft_by_rank(t, (char *)t.task->head + inbox_of(t, p, 0), t.task->slice);
}

/* Where a staged piece ends up: at `start` in the output, or in each of its parts but this rank's. The output is
 * streamed, or it would push the staging area out of the cache. */
WEFT_INLINE weft_operands output_at(weft_turn t, size_t start) {
  return weft_streamed(weft_buffer(t.task->out + start));
}

WEFT_INLINE weft_operands peers_outputs_at(weft_turn t, size_t start, size_t stride) {
  return weft_streamed(weft_without_own(weft_by_rank(t, t.task->out + start, stride), t.task->rank));
}

/* weft_copy_each, by the movers. That keeps loads free for the pair that is left out, which of two ranks is half. */
WEFT_INLINE void copy_slices(weft_turn t, weft_operands to, weft_operands from, size_t slice, size_t total) {
  if (t.ranks == 2 && to.skips_own) {
    int peer = 1 - to.own;
    weft_operands only = weft_buffer(weft_operand_at(to, peer, 0));
    weft_copy(weft_block_movers(), to.streamed ? weft_streamed(only) : only,
              weft_buffer(weft_operand_at(from, peer, 0)), weft_slice_bytes(slice, total, peer), NULL);
  } else {
    weft_copy_each(weft_block_movers(), to, from, slice, total, NULL);
  }
}

/* Copies the piece of each rank's part. */
WEFT_INLINE void copy_pieces(weft_turn t, piece p, weft_operands to, weft_operands from) {
  copy_slices(t, to, from, p.bytes, t.ranks * p.bytes);
}

WEFT_INLINE void copy_piece(piece p, weft_operands to, const char *from) {
  weft_copy(weft_block_movers(), to, weft_buffer(from), p.bytes, NULL);
}

WEFT_INLINE void close_pipeline(weft_turn t, pipeline pipe) {
  bool ok = pipe.direct ? weft_block_all(pipe.ok) : pipe.ok;
  weft_turn_leave_agreed(t, ok && (!pipe.direct || !weft_is_steward() || rank_barrier(t, &pipe)));
}
