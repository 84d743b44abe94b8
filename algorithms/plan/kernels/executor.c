/* The executor: a turn that runs a plan, on the callers' buffers if it can, and else on copies in the plan's window.
 *
 * The verifier counts on two things from it. A plan that loads or stores in peers' buffers takes no step before they
 * are ready. And no call ends before the domain, and the peers of port channels, have begun it; so calls can take turns
 * on two copies of the scratch. */
#include "algorithms/plan/kernels/steps.h"

/* The blocks of an instance divide its share of the chunks among them. */
WEFT_OUTLINE void stage(const plan_task *a, int buffer, size_t done) {
  const plan_arguments *plan = &a->plan;
  size_t bytes = weft_slice_bytes(plan->round.bytes, a->task.bytes - done, 0);
  uint32_t instance = instance_of(plan), chunks = plan->shadows[buffer] ? plan->parts[buffer] * plan->chunks : 0;
  char *callers = (buffer == AT_INPUT ? (char *)a->task.in : a->task.out) + done + instance * plan->round.share;
  WEFT_ROLLED
  for (uint32_t i = first_page(plan); i < chunks; i += plan->blocks) {
    uint32_t part = i / plan->chunks, column = i % plan->chunks;
    char *real = callers + part * a->task.stride + column * plan->round.chunk;
    char *shadow = plan->shadows[buffer] + i * plan->shadow_chunk + instance * plan->round.share;
    size_t length =
        weft_slice_bytes(plan->round.share, weft_slice_bytes(plan->round.chunk, bytes, (int)column), (int)instance);
    char *to = buffer == AT_INPUT ? shadow : real;
    copy_plainly(&to, 1, false, buffer == AT_INPUT ? real : shadow, length, weft_block_threads());
  }
}

/* Joins the blocks of this instance: this rank's, or with `all_ranks` those of the domain. */
WEFT_OUTLINE bool join(const plan_task *a, bool ok, bool all_ranks) {
  if (a->plan.switched) weft_fence_alias();
  ok = weft_block_all(ok) && (a->plan.blocks == 1 || weft_grid_sync(&a->plan.head->grid_barrier, a->task.watch)) &&
       (!all_ranks || weft_barrier_sync(weft_block(), &a->task.barrier, weft_block_index()));
  if (a->plan.switched) weft_fence_alias();
  return ok;
}

/* Once, on the callers' buffers; or in as many rounds as their copies need. */
WEFT_INLINE bool run_rounds(runner *r, const plan_task *a) {
  WEFT_ROLLED
  for (bool ok = r->turn.flag;;) {
    if (r->staged) {
      measure_page(r->desk, a, r->kernel, true, r->done, 0, r->group.size);
      stage(a, AT_INPUT, r->done);
      if (!join(a, ok, a->plan.reaches_peers)) return false;
    }
    ok = run_pages(r, ok);
    if (!r->staged) return ok;
    if (!join(a, ok, false)) return false;
    stage(a, AT_OUTPUT, r->done);
    if ((r->done += a->plan.round.bytes) >= a->task.bytes) return true;
    open_page(r->desk, r->plan, first_page(r->plan));
    if (!join(a, true, false)) return false;
  }
}

/* Memory would stand idle during the handshake, so it fetches the start of this instance's share of the input. */
WEFT_INLINE void warm_input(const plan_task *a) {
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

/* The whole block hears every peer of the domain, and learns whether the call is staged. */
WEFT_INLINE bool open_together(runner *r) {
  const weft_task *task = r->turn.task;
  if (!r->plan->shakes_hands) return weft_block_all(!weft_is_steward() || agree(r->turn));
  warm_input(task_of(r));
  bool by_switch = r->kernel == FOR_ALL && r->plan->switches_buffers;
  weft_reach reach = weft_turn_shake_hands(r->turn, &r->desk->peers, by_switch);
  bool has_addresses = (task->multicast_in || task->call.in == WEFT_NOT_NEEDED) &&
                       (task->multicast_out || task->call.out == WEFT_NOT_NEEDED);
  r->staged = by_switch ? reach != WEFT_REACH_ALIKE || !has_addresses : reach != WEFT_REACH_ALL;
  return reach != WEFT_REACH_FAILED;
}

/* Clears this call's packets, once all blocks have left, so that no flag is still there when it recurs. */
WEFT_OUTLINE void leave_and_scrub(const plan_arguments *plan) {
  uint64_t epoch = weft_leave_fenced(&plan->head->epoch);
  if (weft_block_index()) return;
  weft_await_own_blocks(&plan->head->epoch, epoch);
  WEFT_ROLLED
  for (int i = 0; i < 2; i++)
    weft_fill(plan->packets[i].at + epoch % 2 * plan->packets[i].flip, plan->packets[i].bytes, 0);
}

/* All that needs neither the epoch nor the peers. */
WEFT_OUTLINE void prepare(desk *d, const plan_task *a, speciality kernel, uint32_t movers) {
  open_page(d, &a->plan, first_page(&a->plan));
  measure_page(d, a, kernel, false, 0, 0, movers);
}

WEFT_INLINE void execute(const plan_task *a, speciality kernel, uint64_t *factors) {
  WEFT_SHARED desk ours;
  const plan_arguments *plan = &a->plan;

  /* A plan that need not wait for its peers leaves their calls to the steward, and starts at once. */
  bool together = plan->reaches_peers || plan->staged || plan->spans_domains;
  weft_group group = together ? weft_block() : weft_block_movers();

  /* A block prepares while the kernel before it is running, or else while its descriptor is on its way. */
  bool prepares_first = a->task.early || !together;
  if (prepares_first) prepare(&ours, a, kernel, group.size);
  char *const *scratch = weft_turn_await(&a->task, a->task.ranks);
  uint64_t epoch = weft_epoch_read(&plan->head->epoch);
  weft_turn turn = weft_turn_begin(&a->task, scratch, a->task.ranks, false, kernel != FOR_ALL);
  if (!prepares_first) prepare(&ours, a, kernel, group.size);
  runner r = {kernel, turn, plan, group, &ours, factors, weft_packet_flag((uint32_t)epoch), plan->staged, 0};

  bool ok = !together || open_together(&r);
  bool is_envoy = kernel == FOR_ALL && plan->abroad && weft_block_index() == 0;
  if (ok && is_envoy) write_abroad(&r);
  ok = ok && run_rounds(&r, a);
  if (ok && is_envoy) ok = hear_abroad(a, r.flag, true);
  if (kernel == FOR_ALL && plan->switched) weft_fence_alias();
  weft_turn_leave_agreed(turn, ok);

  if (kernel != FOR_BULK && WEFT_RARELY((epoch + 2) % WEFT_SCRUB_PERIOD < 2)) leave_and_scrub(plan);
  else if (weft_thread_index() == 0) weft_epoch_advance(&plan->head->epoch);
}

WEFT_BOUNDED_KERNEL(weft_plan_by_packets, MOST_PLAN_THREADS, plan_task, a) { execute(&a, FOR_PACKETS, NULL); }
WEFT_BOUNDED_KERNEL(weft_plan_in_bulk, MOST_PLAN_THREADS, plan_task, a) { execute(&a, FOR_BULK, NULL); }

WEFT_BOUNDED_KERNEL(weft_plan_in_full, MOST_PLAN_THREADS, plan_task, a) {
  WEFT_SHARED uint64_t factors[PAGE_OPERANDS];
  execute(&a, FOR_ALL, factors);
}
