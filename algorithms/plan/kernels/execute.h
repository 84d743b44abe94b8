/* The executor: a turn that runs a plan, on the callers' buffers if it can, and else on copies in the plan's window.
 *
 * The verifier counts on two things from it. A plan that loads or stores in peers' buffers takes no step before they
 * are ready. And no call ends before the domain, and the peers of port channels, have begun it; so calls can alternate
 * between two copies of the scratch. */
#pragma once

#include "algorithms/plan/kernels/steps.h"

/* Copies the input to its shadow, or the output from its own. The blocks of an instance divide its share
 * of the chunks among them. */
WEFT_OUTLINE void stage(const plan_task *a, int buffer, size_t done) {
  const plan_arguments *plan = &a->plan;
  size_t bytes = weft_slice_bytes(plan->round.bytes, a->task.bytes - done, 0);
  uint32_t instance = instance_of(plan), chunks = plan->shadows[buffer] ? plan->parts[buffer] * plan->chunks : 0;
  char *callers = (buffer == AT_INPUT ? (char *)a->task.in : a->task.out) + done + instance * plan->round.share;
  WEFT_ROLLED
  for (uint32_t i = first_segment(plan); i < chunks; i += plan->blocks) {
    uint32_t part = i / plan->chunks, column = i % plan->chunks;
    char *real = callers + part * a->task.stride + column * plan->round.chunk;
    char *shadow = plan->shadows[buffer] + i * plan->shadow_chunk + instance * plan->round.share;
    size_t length =
        weft_slice_bytes(plan->round.share, weft_slice_bytes(plan->round.chunk, bytes, (int)column), (int)instance);
    char *to = buffer == AT_INPUT ? shadow : real;
    copy_plainly(&to, 1, false, buffer == AT_INPUT ? real : shadow, length, weft_block_threads(), NULL);
  }
}

/* A barrier of this instance's blocks: this rank's, or with `all_ranks` those of the domain. */
WEFT_OUTLINE bool instance_barrier(const plan_task *a, bool ok, bool all_ranks) {
  fence_aliases(&a->plan);
  ok = weft_block_all(ok) && (a->plan.blocks == 1 || weft_grid_sync(&a->plan.head->grid_barrier, a->task.watch)) &&
       (!all_ranks || weft_barrier_sync(weft_block(), &a->task.barrier, weft_block_index()));
  fence_aliases(&a->plan);
  return ok;
}

WEFT_INLINE bool stage_input(const thread_state *t, const plan_task *a, bool ok) {
  resolve_segment(t->shared, a, /*staged*/ true, t->done, 0, t->group.size);
  stage(a, AT_INPUT, t->done);
  return instance_barrier(a, ok, /*all_ranks*/ a->plan.reaches_peers);
}

WEFT_INLINE bool stage_output(const thread_state *t, const plan_task *a, bool ok) {
  if (!instance_barrier(a, ok, /*all_ranks*/ false)) return false;
  stage(a, AT_OUTPUT, t->done);
  return true;
}

/* Once, on the callers' buffers; or in as many rounds as their shadows need. */
WEFT_INLINE bool run_rounds(thread_state *t, const plan_task *a) {
  WEFT_ROLLED
  for (bool ok = t->turn.flag;;) {
    if (t->staged && !stage_input(t, a, ok)) return false;
    ok = run_segments(t, ok);
    if (!t->staged) return ok;
    if (!stage_output(t, a, ok)) return false;
    t->done += a->plan.round.bytes;
    if (t->done >= a->task.bytes) return true;
    load_segment(t->shared, t->plan, first_segment(t->plan));
    if (!instance_barrier(a, true, /*all_ranks*/ false)) return false; /* the shadows are free again */
  }
}

/* Memory would stand idle during the handshake, so it fetches the start of this instance's share of the input. */
WEFT_INLINE void prefetch_input(const plan_task *a) {
  const plan_arguments *plan = &a->plan;
  uint32_t parts = plan->parts[AT_INPUT], chunks = parts * plan->chunks;
  if (weft_thread_index() < weft_warp_size() || chunks > WEFT_IN_FLIGHT) return; /* the first warp shakes hands */
  size_t start = instance_of(plan) * plan->whole.share;
  size_t bytes = weft_slice_bytes(weft_movers() * 32 * WEFT_IN_FLIGHT / chunks, plan->whole.share, 0);
  WEFT_ROLLED
  for (size_t within = (weft_thread_index() - weft_warp_size()) * 32; within < bytes; within += weft_movers() * 32) {
    WEFT_ROLLED
    for (size_t at = start + within; at < a->task.bytes; at += plan->whole.chunk) {
      WEFT_ROLLED
      for (uint32_t part = 0; part < parts; part++) weft_prefetch(a->task.in + part * a->task.stride + at);
    }
  }
}

/* Whether the switch can work on the callers' own buffers. */
WEFT_INLINE bool has_multicast_addresses(const weft_task *task) {
  return (task->multicast_in || task->call.in == WEFT_NOT_NEEDED) &&
         (task->multicast_out || task->call.out == WEFT_NOT_NEEDED);
}

/* The whole block waits for every peer of the domain, and learns whether the call is staged. */
WEFT_INLINE bool await_domain(thread_state *t) {
  if (!t->plan->shakes_hands) return weft_block_all(!weft_is_steward() || check_domain(t->turn));
  prefetch_input(plan_task_of(t));
  bool by_switch = VARIANT == FOR_ALL && t->plan->switches_buffers;
  weft_reach reach = weft_turn_shake_hands(t->turn, &t->shared->peers, by_switch);
  t->staged = by_switch ? reach != WEFT_REACH_ALIKE || !has_multicast_addresses(t->turn.task) : reach != WEFT_REACH_ALL;
  return reach != WEFT_REACH_FAILED;
}

WEFT_INLINE bool run_plan(thread_state *t, const plan_task *a) {
  bool is_descriptor_block = VARIANT == FOR_ALL && a->plan.remote_peers && weft_block_index() == 0;
  if (is_descriptor_block) send_descriptors(t);
  return run_rounds(t, a) && (!is_descriptor_block || check_remote_peers(a, t->flag, /*flushes*/ true));
}

/* Clears this call's packets, once all blocks have left, so that no flag is still there when it recurs. */
WEFT_OUTLINE void leave_and_clear_packets(const plan_arguments *plan) {
  uint64_t epoch = weft_leave_fenced(&plan->head->epoch);
  if (weft_block_index()) return;
  weft_await_own_blocks(&plan->head->epoch, epoch);
  WEFT_ROLLED
  for (int i = 0; i < 2; i++)
    weft_fill(plan->packets[i].at + epoch % 2 * plan->packets[i].flip, plan->packets[i].bytes, 0);
}

WEFT_INLINE void leave_plan(const thread_state *t, uint64_t epoch, bool ok) {
  fence_aliases(t->plan);
  weft_turn_leave_agreed(t->turn, ok);
  if (VARIANT != FOR_BULK && WEFT_RARELY((epoch + 2) % WEFT_SCRUB_PERIOD < 2)) leave_and_clear_packets(t->plan);
  else if (weft_thread_index() == 0) weft_epoch_advance(&t->plan->head->epoch);
}

/* All that needs neither the epoch nor the peers. */
WEFT_OUTLINE void prepare(shared_state *shared, const plan_task *a, uint32_t workers) {
  load_segment(shared, &a->plan, first_segment(&a->plan));
  resolve_segment(shared, a, /*staged*/ false, 0, 0, workers);
}

WEFT_INLINE void execute(const plan_task *a, uint64_t *factors) {
  WEFT_SHARED shared_state shared;
  const plan_arguments *plan = &a->plan;

  /* A plan that need not wait for its peers leaves their descriptors to the control warp, and starts at once. */
  bool awaits_peers = plan->reaches_peers || plan->staged || plan->spans_domains;
  weft_group workers = awaits_peers ? weft_block() : weft_block_movers();

  /* A block prepares while the kernel before it is running, or else while its descriptor is on its way. */
  bool prepares_first = a->task.early || !awaits_peers;
  if (prepares_first) prepare(&shared, a, workers.size);
  char *const *scratch = weft_turn_await(&a->task, a->task.ranks);
  uint64_t epoch = weft_epoch_read(&plan->head->epoch);
  weft_turn turn = weft_turn_begin(&a->task, scratch, a->task.ranks, /*unrolled*/ false, /*common*/ VARIANT != FOR_ALL);
  if (!prepares_first) prepare(&shared, a, workers.size);

  thread_state t = {turn, plan, workers, &shared, factors, weft_packet_flag((uint32_t)epoch), plan->staged, 0};
  bool ok = (!awaits_peers || await_domain(&t)) && run_plan(&t, a);
  /* A peer that has failed no longer keeps its buffers as they were, and no wait need have followed their last read. */
  if (ok && plan->shakes_hands) ok = weft_healthy(a->task.watch, weft_load_relaxed(&a->task.watch->stop));
  leave_plan(&t, epoch, ok);
}
