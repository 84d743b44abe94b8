/* What a block of the executor has in shared memory: a page, with its steps and operands made ready by a thread each.
 * A short call takes as long as one warp needs for its instructions, so all that can be is done before it starts. */
#pragma once

#include <weft/collectives/steps.h>

#include "algorithms/plan/kernels/actions.h"

/* What an operand's address lacks until the epoch and the handshake are known. */
typedef struct __attribute__((aligned(16))) pending {
  size_t offset; /* in a peer's buffer; or else what odd calls add */
  bool of_peer, input;
  uint8_t member;
} pending;

/* The words of a channel, which saves a step from fetching their addresses first. */
typedef struct tally {
  weft_counters *counters;
  uint64_t *arrived, *remote_arrived; /* the last is NULL unless an add reaches it */
} tally;

typedef struct desk {
  struct page page;
  extent taken;
  action actions[PAGE_STEPS];
  char *pointers[PAGE_OPERANDS];
  union {
    pending address;
    tally words;
  } details[PAGE_OPERANDS];
  weft_buffers peers;
} desk;

/* A thread's state in a call. */
typedef struct runner {
  speciality kernel; /* a constant */
  weft_turn turn;
  const plan_arguments *plan;
  weft_group group; /* the threads that take the steps */
  struct desk *desk;
  uint64_t *factors; /* by operand, for a pre-multiplied sum */
  uint32_t flag;
  bool staged;
  size_t done; /* of each part, before this round */
} runner;

WEFT_INLINE const plan_task *task_of(const runner *r) { return (const plan_task *)r->turn.task; }
WEFT_INLINE uint32_t instance_of(const plan_arguments *plan) { return weft_block_index() / plan->blocks; }
WEFT_INLINE uint32_t first_page(const plan_arguments *plan) { return weft_block_index() % plan->blocks; }

WEFT_INLINE const cutting *cutting_of(const plan_arguments *plan, bool staged) {
  return staged ? &plan->round : &plan->whole;
}

WEFT_INLINE void open_page(desk *d, const plan_arguments *plan, uint32_t number) {
  weft_group group = weft_block();
  const weft_pair *from = (const weft_pair *)(plan->pages + (size_t)number * plan->page_bytes);
  WEFT_ROLLED
  for (uint32_t i = group.index; i < plan->page_bytes / sizeof *from; i += group.size)
    WEFT_MEMCPY((weft_pair *)&d->page + i, &from[i], sizeof *from);
  weft_sync(group);
  WEFT_ROLLED
  for (uint32_t i = group.index; i < d->page.operands; i += group.size) {
    if (d->page.operand[i].place != AT_CHANNEL) continue;
    const weft_channel *channel = (const weft_channel *)d->page.operand[i].at + instance_of(plan);
    tally words = {channel->counters, channel->arrived, channel->atomics ? channel->remote_arrived : NULL};
    d->details[i].words = words;
    d->pointers[i] = (char *)channel;
  }
}

/* As much of operand `i`'s channel as a wait needs, and a signal that adds. */
WEFT_INLINE weft_channel recall_channel(const runner *r, uint32_t i) {
  tally words = r->desk->details[i].words;
  int peer = r->desk->page.operand[i].writer;
  weft_channel channel = {NULL, NULL, 0, 0, words.counters, words.remote_arrived, words.arrived, r->turn.task->watch,
                          peer, true};
  return channel;
}

WEFT_INLINE void place_operand(desk *d, uint32_t i, const plan_task *a, extent taken, size_t done, uint32_t piece) {
  const plan_arguments *plan = &a->plan;
  const weft_task *task = &a->task;
  page_operand o = d->page.operand[i];
  bool input = o.place == AT_INPUT, callers = o.place <= AT_OUTPUT && !(taken.staged && plan->shadows[o.place]);
  size_t offset = o.place == AT_PACKETS ? 2 * taken.start : taken.start;
  if (callers) offset += o.part * task->stride + done + o.column * taken.chunk;
  if (o.place == AT_SLOTS) offset = (size_t)(instance_of(plan) * o.slots + piece % o.slots) * plan->piece_bytes;
  bool of_peer = callers && o.member != task->rank && o.member != EVERY_MEMBER;
  pending lacking = {of_peer ? offset : o.flip, of_peer, input, o.member};
  d->details[i].address = lacking;
  char *buffer = !callers                   ? o.at
                 : o.member == EVERY_MEMBER ? (input ? task->multicast_in : task->multicast_out)
                                            : (input ? (char *)task->in : task->out);
  d->pointers[i] = buffer ? buffer + offset : NULL;
}

/* For one `piece` of the round that starts `done` bytes into each part, which so many `movers` will take. */
WEFT_OUTLINE void measure_page(desk *d, const plan_task *a, speciality kernel, bool staged, size_t done, uint32_t piece,
                               uint32_t movers) {
  uint32_t threads = weft_block_threads();
  const plan_arguments *plan = &a->plan;
  const cutting *cut = cutting_of(plan, staged);
  size_t before = (size_t)piece * plan->piece_bytes;
  extent taken = {weft_slice_bytes(cut->bytes, a->task.bytes - done, 0),
                  cut->chunk,
                  instance_of(plan) * cut->share + before,
                  d->page.pipelined ? weft_slice_bytes(plan->piece_bytes, cut->share - before, 0) : cut->share,
                  movers,
                  kernel,
                  staged,
                  plan->aligned[staged]};
  if (weft_thread_index() == 0) d->taken = taken;
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(); i < d->page.operands; i += threads)
    if (d->page.operand[i].place != AT_CHANNEL) place_operand(d, i, a, taken, done, piece);
  WEFT_ROLLED
  for (uint32_t i = threads - 1 - weft_thread_index(); i < d->page.steps; i += threads) /* other warps, if it can */
    d->actions[i] = action_of(&d->page, taken, i, 0);
}

/* The number 1, as weft_weights have it. */
WEFT_INLINE uint64_t factor_of_one(weft_type type) {
  return weft_is_integer(type) ? 1 : type == WEFT_F64 ? 0x3ff0000000000000 : 0x3f800000;
}

/* Follows each measure_page, to add what was pending. */
WEFT_INLINE void locate_operands(const runner *r) {
  desk *d = r->desk;
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(), operands = d->page.operands; i < operands; i += weft_block_threads()) {
    page_operand o = d->page.operand[i];
    if (o.place == AT_CHANNEL) continue;
    pending lacking = d->details[i].address;
    if (lacking.of_peer) d->pointers[i] = (lacking.input ? d->peers.in : d->peers.out)[lacking.member] + lacking.offset;
    else if (r->flag % 2 && lacking.offset) d->pointers[i] += lacking.offset;
    if (r->kernel == FOR_ALL && r->turn.factors)
      r->factors[i] = o.origin == NO_MEMBER ? factor_of_one(r->turn.task->how.type) : r->turn.factors[o.origin];
  }
}
