/* Once a shrink has returned, a rank that it has excluded cannot change the memory of those that stay. */

#include "runtime/state/comm.h"
#include "tests/runtime/rig.h"

enum { EXCLUDED = 2, BYTES = 3 << 20, LAST = BYTES - 8 };

typedef enum prelude { ABORTED, HEALTHY, LEFT, PRELUDES } prelude;

typedef enum origin { ALLOCATED, ON_HOST, REGISTERED, REGISTERED_AND_DESTROYED, ORIGINS } origin;

static weft_window *window_of(const rank *r, weft_comm *comm, origin from, void *memory) {
  weft_window *window;
  OK(from == ALLOCATED ? weft_window_alloc(comm, BYTES, &window)
     : from == ON_HOST ? weft_window_alloc_host(comm, BYTES, &window)
                       : weft_window_register(comm, memory, BYTES, &window));
  upload(r, weft_window_span(window, weft_comm_rank(comm)).base + LAST, &(uint64_t){100 + from}, sizeof(uint64_t));
  return window;
}

static void scribble(const rank *r, const weft_window *window) {
  for (int peer = 0; peer < EXCLUDED; peer++) OK(weft_memset(weft_window_span(window, peer).base, 7, BYTES, r->stream));
  OK(weft_stream_synchronize(r->stream));
}

/* The child shares the new memory, and not what its ranks had mapped for the parent. */
static void share_again(const rank *r, weft_comm *child, char *memory) {
  weft_window *window;
  OK(weft_window_register(child, memory, BYTES, &window));
  upload(r, weft_window_span(window, 1 - r->index).base, &(uint64_t){50 + r->index}, sizeof(uint64_t));
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(child)));
  EXPECT(word_at(r, memory) == 51U - r->index);
}

static void late_stores(rank *r) {
  void *allocations[ORIGINS] = {NULL};
  weft_window *windows[ORIGINS];
  char *memories[ORIGINS];
  weft_comm *child = NULL, *second = NULL;
  for (origin o = 0; o < ORIGINS; o++) {
    if (o >= REGISTERED) OK(weft_alloc(BYTES, &allocations[o]));
    memories[o] = weft_window_local(windows[o] = window_of(r, r->comm, o, allocations[o]));
  }
  meet(r);
  if (r->index == EXCLUDED && r->argument == LEFT) weft_comm_leave(r->comm);
  while (r->index != EXCLUDED && r->argument == LEFT && !weft_mesh_departed(r->comm->bootstrap->mesh, EXCLUDED))
    sleep_ms(1);
  if (r->index != EXCLUDED) {
    if (r->argument == ABORTED) weft_comm_abort(r->comm);
    weft_window_destroy(windows[REGISTERED_AND_DESTROYED]);
    if (r->argument == ABORTED) OK(weft_comm_trim(r->comm));
    OK(weft_comm_shrink(r->comm, (int[]){EXCLUDED}, 1, NULL, &child));
    share_again(r, child, memories[REGISTERED]);
    OK(weft_comm_shrink(r->comm, (int[]){EXCLUDED}, 1, NULL, &second)); /* it leaves the first child's window alone */
  }
  meet(r);
  for (origin o = 0; o < ORIGINS && r->index == EXCLUDED; o++) scribble(r, windows[o]);
  if (r->index == EXCLUDED) EXPECT(word_at(r, &weft_comm_watch(r->comm)->stop));
  meet(r);
  for (origin o = 0; o < ORIGINS && r->index != EXCLUDED; o++)
    EXPECT_THAT(word_at(r, memories[o] + LAST) == 100U + o, "window %d has changed", o);
  weft_comm_destroy(second);
  weft_comm_destroy(child);
  for (origin o = 0; o < ORIGINS; o++) OK(weft_free(allocations[o]));
}

Test(revoking, keeps_the_contents_and_the_addresses_of_every_kind_of_window) {
  for (prelude p = 0; p < PRELUDES; p++) RUN(late_stores, 3, p, .processes = true);
}

/* Ranks 1 and 2 have a second comm, which has failed, and on which rank 1's kernel holds. */
static void beside_a_kernel_that_holds(rank *r) {
  weft_comm *child = NULL;
  rank pair = *r;
  window_of(r, r->comm, ALLOCATED, NULL);
  OK(weft_comm_split(r->comm, r->index == 0, 0, &(weft_options){sizeof(weft_options), .hold = true}, &pair.comm));
  pair.index = weft_comm_rank(pair.comm), pair.count = weft_comm_ranks(pair.comm);
  rig g = rig_up(&pair, 4096);
  meet(r);
  if (r->index == 1) launch(&g, &act, 1, &(act_args){g.channel, g.found, THREAD, WAIT});
  meet(r);
  if (r->index == EXCLUDED) weft_comm_abort(pair.comm);
  else OK(weft_comm_shrink(r->comm, (int[]){EXCLUDED}, 1, NULL, &child));
  if (r->index == 1) EXPECT(finish(&g));
  meet(r);
  weft_comm_destroy(child);
  weft_comm_destroy(pair.comm);
}

Test(revoking, ends_the_kernels_of_other_comms_that_hold) {
  if (on_cpu()) cr_skip_test("only a GPU is waited for as a whole");
  RUN(beside_a_kernel_that_holds, 3, .processes = true);
}

/* New backing would cut off the healthy comm's peers too, or a handle's holder. */
static void shared_elsewhere(rank *r) {
  void *memory;
  weft_comm *other, *child = NULL;
  weft_offer *offer = NULL;
  OK(weft_alloc(BYTES, &memory));
  OK(weft_comm_split(r->comm, r->index == EXCLUDED, 0, NULL, &other));
  window_of(r, r->comm, REGISTERED, memory);
  if (!r->argument) window_of(r, other, REGISTERED, memory);
  if (r->argument && r->index == 1) OK(weft_export(memory, BYTES, &offer, &(weft_handle){{0}}));
  meet(r);
  if (r->index != EXCLUDED) {
    weft_comm_abort(r->comm);
    FAILS(weft_comm_shrink(r->comm, (int[]){EXCLUDED}, 1, NULL, &child), WEFT_INVALID, "number 2, is still running");
    EXPECT(!child);
  }
  meet(r);
  if (r->index != EXCLUDED) {
    await_exit(r->board->pids[EXCLUDED]);
    OK(weft_comm_shrink(r->comm, (int[]){EXCLUDED}, 1, NULL, &child));
    OK(weft_comm_status(other));
  }
  weft_withdraw(offer);
  weft_comm_destroy(child);
  weft_comm_destroy(other);
  OK(weft_free(memory));
}

Test(revoking, memory_that_is_shared_elsewhere_holds_a_shrink_up_until_the_rank_has_gone) {
  for (long exported = 0; exported < 2; exported++) RUN(shared_elsewhere, 3, exported, .processes = true);
}
