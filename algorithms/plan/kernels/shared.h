/* What a block of the executor has in shared memory: a segment, with its steps and operands made ready by a thread
 * each. A short call takes as long as one warp needs for its instructions, so all that can be is done before it
 * starts. */
#pragma once

#include <weft/collectives/steps.h>

#include "algorithms/plan/kernels/actions.h"

/* What an operand's address lacks until the epoch and the handshake are known. */
typedef struct __attribute__((aligned(16))) pending_address {
  size_t offset; /* in a peer's buffer; or else what odd calls add */
  bool of_peer, input;
  uint8_t member;
} pending_address;

/* The words of a channel, which saves a step from fetching their addresses first. */
typedef struct channel_words {
  weft_counters *counters;
  uint64_t *arrived, *remote_arrived; /* the last is NULL unless an add reaches it */
} channel_words;

typedef struct shared_state {
  struct segment segment;
  extent taken;
  action actions[SEGMENT_STEPS];
  char *pointers[SEGMENT_OPERANDS];
  union {
    pending_address address;
    channel_words words;
  } details[SEGMENT_OPERANDS];
  weft_buffers peers;
} shared_state;

/* A thread's state in a call. */
typedef struct thread_state {
  weft_turn turn;
  const plan_arguments *plan;
  weft_group group; /* the threads that take the steps */
  shared_state *shared;
  uint64_t *factors; /* by operand, for a pre-multiplied sum */
  uint32_t flag;
  bool staged;
  size_t done; /* of each part, before this round */
} thread_state;

WEFT_INLINE const plan_task *plan_task_of(const thread_state *t) { return (const plan_task *)t->turn.task; }
WEFT_INLINE uint32_t instance_of(const plan_arguments *plan) { return weft_block_index() / plan->blocks; }
WEFT_INLINE uint32_t first_segment(const plan_arguments *plan) { return weft_block_index() % plan->blocks; }

WEFT_INLINE const chunking *chunking_of(const plan_arguments *plan, bool staged) {
  return staged ? &plan->round : &plan->whole;
}

WEFT_INLINE void load_segment(shared_state *s, const plan_arguments *plan, uint32_t number) {
  weft_group group = weft_block();
  const weft_pair *from = (const weft_pair *)(plan->segments + (size_t)number * plan->segment_bytes);
  WEFT_ROLLED
  for (uint32_t i = group.index; i < plan->segment_bytes / sizeof *from; i += group.size)
    WEFT_MEMCPY((weft_pair *)&s->segment + i, &from[i], sizeof *from);
  weft_sync(group);
  WEFT_ROLLED
  for (uint32_t i = group.index; i < s->segment.operands; i += group.size) {
    if (s->segment.operand[i].space != AT_CHANNEL) continue;
    const weft_channel *channel = (const weft_channel *)s->segment.operand[i].at + instance_of(plan);
    channel_words words = {channel->counters, channel->arrived, channel->atomics ? channel->remote_arrived : NULL};
    s->details[i].words = words;
    s->pointers[i] = (char *)channel;
  }
}

/* As much of operand `i`'s channel as a wait needs, and a signal that adds. */
WEFT_INLINE weft_channel cached_channel(const thread_state *t, uint32_t i) {
  channel_words words = t->shared->details[i].words;
  int peer = t->shared->segment.operand[i].writer;
  weft_channel channel = {NULL, NULL, 0, 0, words.counters, words.remote_arrived, words.arrived, t->turn.task->watch,
                          peer, true};
  return channel;
}

WEFT_INLINE void resolve_operand(shared_state *s, uint32_t i, const plan_task *a, extent taken, size_t done,
                                 uint32_t piece) {
  const plan_arguments *plan = &a->plan;
  const weft_task *task = &a->task;
  segment_operand o = s->segment.operand[i];
  bool input = o.space == AT_INPUT, callers = o.space <= AT_OUTPUT && !(taken.staged && plan->shadows[o.space]);
  size_t offset = o.space == AT_PACKETS ? 2 * taken.start : taken.start;
  if (callers) offset += o.part * task->stride + done + o.column * taken.chunk;
  if (o.space == AT_SLOTS) offset = (size_t)(instance_of(plan) * o.slots + piece % o.slots) * plan->piece_bytes;
  bool of_peer = callers && o.member != task->rank && o.member != EVERY_MEMBER;
  pending_address lacking = {of_peer ? offset : o.flip, of_peer, input, o.member};
  s->details[i].address = lacking;
  char *buffer = !callers                   ? o.at
                 : o.member == EVERY_MEMBER ? (input ? task->multicast_in : task->multicast_out)
                                            : (input ? (char *)task->in : task->out);
  s->pointers[i] = buffer ? buffer + offset : NULL;
}

/* For one `piece` of the round that starts `done` bytes into each part, which so many `workers` will take. */
WEFT_OUTLINE void resolve_segment(shared_state *s, const plan_task *a, bool staged, size_t done, uint32_t piece,
                                  uint32_t workers) {
  uint32_t threads = weft_block_threads();
  const plan_arguments *plan = &a->plan;
  const chunking *cut = chunking_of(plan, staged);
  size_t before = (size_t)piece * plan->piece_bytes;
  extent taken = {weft_slice_bytes(cut->bytes, a->task.bytes - done, 0),
                  cut->chunk,
                  instance_of(plan) * cut->share + before,
                  s->segment.pipelined ? weft_slice_bytes(plan->piece_bytes, cut->share - before, 0) : cut->share,
                  workers,
                  staged,
                  plan->aligned[staged]};
  if (weft_thread_index() == 0) s->taken = taken;
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(); i < s->segment.operands; i += threads)
    if (s->segment.operand[i].space != AT_CHANNEL) resolve_operand(s, i, a, taken, done, piece);
  WEFT_ROLLED
  for (uint32_t i = threads - 1 - weft_thread_index(); i < s->segment.steps; i += threads) /* other warps, if it can */
    s->actions[i] = action_of(&s->segment, taken, i, 0);
}

/* The number 1, as weft_weights have it. */
WEFT_INLINE uint64_t factor_of_one(weft_type type) {
  return weft_is_integer(type) ? 1 : type == WEFT_F64 ? 0x3ff0000000000000 : 0x3f800000;
}

/* Follows each resolve_segment, to add what was pending. */
WEFT_INLINE void complete_operands(const thread_state *t) {
  shared_state *s = t->shared;
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(), operands = s->segment.operands; i < operands; i += weft_block_threads()) {
    segment_operand o = s->segment.operand[i];
    if (o.space == AT_CHANNEL) continue;
    pending_address lacking = s->details[i].address;
    if (lacking.of_peer) s->pointers[i] = (lacking.input ? s->peers.in : s->peers.out)[lacking.member] + lacking.offset;
    else if (t->flag % 2 && lacking.offset) s->pointers[i] += lacking.offset;
    if (VARIANT == FOR_ALL && t->turn.factors)
      t->factors[i] = o.origin == NO_MEMBER ? factor_of_one(t->turn.task->how.type) : t->turn.factors[o.origin];
  }
}
