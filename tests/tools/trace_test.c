/* The timeline of WEFT_TRACE, and the ranges that a profiler gets. */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/coll.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/timeline_file.h"
#include "tests/harness/programs.h"
#include "tests/tools/onlooker.h"
#include "tests/tools/status_kernels.h"

enum { TRADES = 5, LATE_MS = 300 };

static char setting[PATH_MAX];
static const char *const path = setting + sizeof "WEFT_TRACE=" - 1;

static void choose_file(void) {
  snprintf(setting, sizeof setting, "WEFT_TRACE=%s/timeline-XXXXXX", weft_setting("TEST_TMPDIR") ?: "/tmp");
  close(mkstemp((char *)path));
}

static void remove_file(void) { unlink(path); }

TestSuite(timeline, .init = choose_file, .fini = remove_file);

typedef struct slices {
  double count, longest_ms, last_end_ms;
} slices;

static void summarise(void) { SHELL(0, "${WEFT_TEST_PYTHON:-python3} tests/tools/timeline_summary.py %s", path); }

static slices slices_named(const char *name) {
  char *at = strstr(output, name);
  cr_assert(at, "no \"%s\" in:\n%s", name, output);
  slices found;
  found.count = strtod(at + strlen(name), &at);
  found.longest_ms = strtod(at, &at);
  found.last_end_ms = strtod(at, &at);
  return found;
}

static void trade_late(rank *r) {
  weft_window *window;
  trade_args args = {0};
  OK(weft_window_alloc_host(r->comm, 8, &window));
  OK(weft_channels_create(window, 1, &(int){!r->index}, &args.channel));
  for (int i = 0; i < TRADES; i++) {
    bool last = i == TRADES - 1;
    if (last && r->index == 1) await_flag(r, 1), sleep_ms(LATE_MS);
    WEFT_RANGE(r->comm, "a \"trade\"");
    OK(weft_launch(&trade, (weft_shape){1, warp_size(r)}, &args, r->stream));
    if (last && r->index == 0) await_slow_wait(r), r->board->flag = 1;
    OK(weft_stream_synchronize(r->stream));
  }
  if (r->argument) exit(0);
}

static void expect_trades(void) {
  summarise();
  SAYS("2 ranks\n");
  SAYS("rank 1: weft_channels_create: 1 ");
  cr_expect_eq(slices_named("rank 0: proxy, rank 1: signal:").count, TRADES);
  slices waits = slices_named("rank 0: wait for rank 1 to signal:"), calls = slices_named("rank 0: a \"trade\":");
  cr_expect(calls.count == TRADES && waits.count <= TRADES, "%s", output);
  cr_expect(waits.longest_ms >= LATE_MS && waits.longest_ms <= calls.longest_ms, "%s", output);
  /* The device's clock is set against the host's, by which the late signal was asked for before the wait ended. */
  slices signals = slices_named("rank 1: proxy, rank 0: signal:");
  cr_expect(
      waits.last_end_ms > signals.last_end_ms - LATE_MS / 2. && waits.last_end_ms < calls.last_end_ms + LATE_MS / 2.,
      "%s", output);
  fputs(output, stderr);
}

Test(timeline, has_calls_waits_and_requests_of_all_ranks) {
  RUN(trade_late, 2, .settings = {setting, "WEFT_NETWORK=tcp"}, .domains = "01");
  expect_trades();
}

Test(timeline, is_whole_if_ranks_exit_with_a_live_comm) {
  RUN(trade_late, 2, 1, .processes = true, .settings = {setting, "WEFT_NETWORK=tcp"}, .domains = "01");
  expect_trades();
}

static void late_barrier(rank *r) {
  weft_coll *coll;
  OK(weft_coll_create(r->comm, &(weft_coll_options){sizeof(weft_coll_options), .scratch_bytes = 1 << 20}, &coll));
  if (r->index == 1) await_flag(r, 1);
  OK(weft_coll_barrier(coll, r->stream, NULL));
  if (r->index == 0) await_slow_wait(r);
  r->board->flag = 1;
  OK(weft_coll_synchronize(coll));
  meet(r);
  weft_coll_destroy(coll);
}

Test(timeline, has_collectives_and_keeps_an_earlier_job) {
  for (int i = 0; i < 2; i++) RUN(late_barrier, 2, .settings = {setting});
  summarise();
  SAYS("4 ranks\n");
  SAYS("rank 1: barrier: 2 ");
  SAYS("rank 0: weft_coll_create: 2 ");
  SAYS("rank 0: wait for rank 1 to start the same collective: ");
}

/* A limit on the size of files stands for a full disk. Standard error is a pipe, which has no such limit. */
static void full_for_a_while(rank *r) {
  int ends[2], before = dup(STDERR_FILENO);
  char said[1024] = "";
  struct rlimit room;
  EXPECT(!pipe(ends) && dup2(ends[1], STDERR_FILENO) >= 0 && !getrlimit(RLIMIT_FSIZE, &room));
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, room.rlim_max});
  for (int i = 0; i < 1000; i++) {
    WEFT_RANGE(r->comm, "dropped");
  }
  poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, 20000);
  sleep_ms(300); /* for more writes to fail */
  setrlimit(RLIMIT_FSIZE, &room);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  EXPECT(dup2(before, STDERR_FILENO) >= 0 && !close(ends[1]) && read(ends[0], said, sizeof said - 1) >= 0);
  EXPECT_THAT(strstr(said, "loses a part of its timeline") && strchr(said, '\n') == strrchr(said, '\n'), "%s", said);
}

Test(timeline, says_once_that_a_write_is_lost_and_counts_its_slices) {
  RUN(full_for_a_while, 1, .processes = true, .settings = {setting});
  SHELL(0, "grep 'events lost' %s", path);
  SAYS("\"count\":100"); /* and perhaps a few of set-up */
}

static void add_events(const char *events) {
  int fd;
  cr_assert_eq(weft_timeline_file_open(path, &fd, &(int64_t){0}), WEFT_OK, "%s", weft_last_error());
  cr_assert_eq(weft_timeline_file_add(fd, events, strlen(events)), WEFT_OK, "%s", weft_last_error());
  weft_fd_close(fd);
}

static size_t read_file(char *text, size_t capacity) {
  FILE *file = fopen(path, "re");
  cr_assert(file);
  size_t bytes = fread(text, 1, capacity - 1, file);
  fclose(file);
  return text[bytes] = '\0', bytes;
}

Test(timeline, goes_on_from_the_last_whole_event_wherever_it_was_cut) {
  static const char events[] = ",\n{\"a\":{\"b\":\"]}\"}},\n{\"c\":1}", later[] = ",\n{\"d\":2}";
  char text[512];
  add_events(events);
  size_t bytes = read_file(text, sizeof text), first_end = strstr(text, ",\n{\"c") - text + 2;
  for (size_t cut = 0; cut <= bytes; cut++) {
    cr_assert(!truncate(path, 0));
    add_events(events);
    cr_assert(!truncate(path, (off_t)cut));
    add_events(later);
    read_file(text, sizeof text);
    const char *rest = strstr(text, "\"}}");
    cr_assert(rest && !strncmp(text, "[\n{", 3), "%s", text);
    char wanted[128];
    int kept = cut >= bytes - 2 ? (int)strlen(events) : cut >= first_end ? (int)(strrchr(events, ',') - events) : 0;
    snprintf(wanted, sizeof wanted, "%.*s%s\n]\n", kept, events, later);
    cr_assert_str_eq(rest + 3, wanted, "cut at %zu: %s", cut, text);
  }
}

/* Or it would keep the lock of a parent that is killed. */
Test(timeline, is_closed_in_a_forked_child) {
  int fd, how;
  cr_assert_eq(weft_timeline_file_open(path, &fd, &(int64_t){0}), WEFT_OK);
  pid_t child = fork();
  if (!child) _exit(fcntl(fd, F_GETFD) >= 0);
  cr_expect(waitpid(child, &how, 0) == child && !how);
  weft_fd_close(fd);
}

/* A kill ends a write only there. */
Test(timeline, has_no_event_across_the_end_of_a_page) {
  static char events[40000], text[50000];
  for (size_t used = 0; used < sizeof events - 200;)
    used += snprintf(events + used, sizeof events - used, ",\n{\"n\":%0*d}", (int)(used % 97), 1);
  add_events(events);
  size_t bytes = read_file(text, sizeof text);
  cr_assert_gt(bytes, strlen(events));
  for (size_t at = 4096; at < bytes - 3; at += 4096)
    cr_expect(text[at] == ',' && strchr(" }", text[at - 1]), "%zu", at);
}

static void refused(rank *r) { FAILS(weft_comm_create(&r->options, &r->comm), WEFT_INVALID, "WEFT_TRACE"); }

Test(timeline, leaves_any_other_file_alone) {
  SHELL(0, "echo '[1, 2]' >%s", path);
  RUN(refused, 2, .bare = true, .settings = {setting});
  SHELL(0, "cat %s", path);
  cr_expect_str_eq(output, "[1, 2]\n");
  RUN(refused, 1, .bare = true, .settings = {"WEFT_TRACE=/dev/null/timeline"});
}

Test(ranges, reach_a_profiler_by_nvtx) {
  if (strcmp(weft_target(), "cuda") != 0) cr_skip_test("this needs CUDA");
  SHELL(0,
        "NVTX_INJECTION64_PATH=tests/tools/libprofiler.so tools/weft bench allreduce -n 1 --no-in-place 1K | grep "
        "'^[<>]'");
  SAYS("> weft: weft_comm_create\n<\n");
  SAYS("> weft: allreduce\n<\n");
}
