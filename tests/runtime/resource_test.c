/* Descriptors, threads, mappings and processor time: how few are used, and that all are given back. */
#include <sys/resource.h>
#include <time.h>

#include "tests/runtime/windows.h"

/* Usage is compared while there is no comm: two ranks that dial each other at once keep a second socket. */
static void rounds(rank *r) {
  usage before = {0};
  for (int round = 0; round <= 200; round++) {
    size_t bytes = on_cpu() ? 4 << 20 : 1 << 30;
    int mappings = shared_mappings();
    void *buffer;
    weft_window *window;
    OK(weft_alloc(bytes, &buffer));
    OK(weft_window_register(r->comm, buffer, bytes, &window));
    OK(weft_free(buffer));
    if (round % 10) {
      weft_window_destroy(window);
      OK(weft_comm_trim(r->comm));
      EXPECT(shared_mappings() == mappings);
      continue;
    }
    weft_comm_destroy(r->comm); /* with the window still alive */
    if (round == 0) before = usage_now(r);
    if (round == 200) expect_usage(r, before);
    join_on_a_device(r);
  }
}

Test(leaks, windows_and_comms_give_everything_back) { RUN(rounds, 2, .processes = true); }

/* Wherever in set-up a rank runs out of descriptors, all ranks fail, and it names the limit. */
static void few_descriptors(rank *r) {
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  usage before = usage_now(r);
  struct rlimit usual;
  EXPECT(getrlimit(RLIMIT_NOFILE, &usual) == 0);
  weft_status status = WEFT_EXHAUSTED;
  int spare = 2;
  for (; status != WEFT_OK; spare++) {
    if (r->index == 1)
      EXPECT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){before.descriptors - 3 + spare, usual.rlim_max}) == 0);
    status = weft_comm_create(&r->options, &r->comm);
    EXPECT(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    if (r->index == 1 && status != WEFT_OK) FAILS(status, WEFT_EXHAUSTED, "ulimit -n");
    r->board->notes[r->index][0] = status == WEFT_OK ? 'y' : 'n';
    meet(r);
    EXPECT(r->board->notes[0][0] == r->board->notes[1][0]);
    meet(r);
  }
  EXPECT(spare > 5);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  expect_usage(r, before);
}

Test(container_limits, too_few_descriptors_fail_every_rank_and_leak_nothing) {
  if (!on_cpu() || SANITIZED) cr_skip_test("GPU drivers and sanitizers need descriptors of their own");
  RUN(few_descriptors, 2, .processes = true, .settings = {"WEFT_TIMEOUT_MS=1000"});
}

static double cpu_seconds(void) { return (double)clock() / CLOCKS_PER_SEC; }

static void idle(rank *r) {
  weft_comm *comms[7];
  for (int i = 0; i < 7; i++) OK(weft_comm_create(&r->options, &comms[i]));
  double start = cpu_seconds();
  sleep_ms(10000);
  EXPECT_THAT(cpu_seconds() - start < 1, "8 idle comms took %.2f s of CPU time", cpu_seconds() - start);
  for (int i = 0; i < 7; i++) weft_comm_destroy(comms[i]);
}

Test(costly_background_threads, idle_comms_sleep) {
  if (SANITIZED) cr_skip_test("a sanitizer's own work would be counted");
  RUN(idle, 2, .processes = true);
}
