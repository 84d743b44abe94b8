#include "tests/runtime/rig.h"

#include <stdio.h>
#include <string.h>

#include "runtime/state/comm.h"
#include "tests/runtime/windows.h"

/* How run_each tells the ranks. */
#define WAY_SETTING "WEFT_TEST_WAY"
#define WAYS_SETTING "WEFT_TEST_WAYS"
#define BODY_SETTING "WEFT_TEST_BODY"

enum { LIST_BYTES = 256 };

bool is_small(void) { return SANITIZED || weft_setting("WEFT_TEST_SMALL"); }

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

static bool suits(ways which, const char *way) {
  if (which == POLLING_WAYS) return !FINDS_RACES || !strstr(way, ":staged");
  return which == EVERY_WAY || !(starts_with(way, "memory") || (which == NETWORK_WAYS && starts_with(way, "copy")));
}

static void take_way(const char *way) {
  setenv(WAY_SETTING, way, 1);
  setenv("WEFT_STAGE", strstr(way, ":staged") ? "1" : "0", 1);
}

void rejoin(rank *r) {
  meet(r);
  weft_comm_destroy(r->comm);
  if (r->index == 0) r->board->flag = 0;
  meet(r);
  join_on_a_device(r);
}

/* A GPU takes seconds to start, so ranks that are threads go through all ways in one process. */
static void take_each_way(rank *r) {
  char list[LIST_BYTES + 1];
  snprintf(list, sizeof list, "%s", weft_setting(WAYS_SETTING));
  void (*body)(rank *) = (void (*)(rank *))((intptr_t)take_each_way + strtol(weft_setting(BODY_SETTING), NULL, 10));
  for (char *rest = list, *way; (way = strsep(&rest, ",")) && *way;) {
    meet(r);
    if (r->index == 0) take_way(way), fprintf(stderr, "over %s\n", way);
    meet(r);
    body(r);
    if (*rest) rejoin(r);
  }
}

void run_each(ways which, job j, const char *text) {
  const char *listed = weft_setting("WEFT_TEST_TRANSPORT");
  char list[LIST_BYTES], chosen[LIST_BYTES + 1] = "", body[32];
  if (!listed) listed = on_cpu() ? "memory,copy,copy:staged,tcp,tcp:staged" : "memory,copy,tcp,tcp:host";
  snprintf(list, sizeof list, "%s", listed);
  for (char *rest = list, *way; (way = strsep(&rest, ","));) {
    if (!suits(which, way)) continue;
    snprintf(chosen + strlen(chosen), sizeof chosen - strlen(chosen), "%s,", way);
    if (!j.processes) continue;
    take_way(way);
    cr_assert_eq(try_job(j), 0, "the job failed over %s: %s", way, text);
  }
  if (!*chosen) cr_skip_test("this is for none of the ways listed");
  if (!j.processes) {
    snprintf(body, sizeof body, "%ld", (intptr_t)j.body - (intptr_t)take_each_way);
    setenv(WAYS_SETTING, chosen, 1);
    setenv(BODY_SETTING, body, 1);
    j.body = take_each_way;
    cr_assert_eq(try_job(j), 0, "the job failed over the way named last: %s", text);
  }
  unsetenv(WAY_SETTING);
  unsetenv("WEFT_STAGE");
}

weft_window *make_window(const rank *r, size_t bytes) {
  const char *way = weft_setting(WAY_SETTING);
  weft_window *window;
  OK((way && strstr(way, ":host") ? weft_window_alloc_host : weft_window_alloc)(r->comm, bytes, &window));
  return window;
}

weft_channel make_channel(weft_window *window, int peer) {
  const char *way = weft_setting(WAY_SETTING);
  weft_channel_options options = {sizeof options};
  if (way) OK(weft_transport_find(strndupa(way, strcspn(way, ":")), &options.transport));
  weft_channel channel;
  OK(weft_channels_create_with(window, 1, &peer, &options, &channel));
  EXPECT(options.transport == WEFT_TRANSPORT_AUTO || channel.transport == options.transport);
  EXPECT(!channel.remote == (channel.transport != WEFT_TRANSPORT_MEMORY));
  return channel;
}

rig rig_up(rank *r, size_t bytes) {
  rig g = {r, make_window(r, bytes)};
  weft_window *reports;
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  OK(weft_window_alloc(r->comm, sizeof(report), &reports));
  g.channel = make_channel(g.window, r->count == 2 ? 1 - r->index : r->index);
  g.memory = weft_window_local(g.window);
  g.found = weft_window_local(reports);
  g.threads = device.block_threads;
  meet(r);
  return g;
}

void launch(const rig *g, const weft_kernel *kernel, int blocks, const void *args) {
  OK(weft_memset(g->found, 0, sizeof *g->found, g->r->stream));
  OK(weft_launch(kernel, (weft_shape){blocks, g->threads}, args, g->r->stream));
}

uint64_t finish(const rig *g) {
  report found;
  download(g->r, &found, g->found, sizeof found);
  EXPECT_THAT(!found.wrong, "a kernel found %lu wrong values", found.wrong);
  return found.failed;
}

uint64_t run(const rig *g, const weft_kernel *kernel, int blocks, const void *args) {
  launch(g, kernel, blocks, args);
  return finish(g);
}

uint64_t perform(const rig *g, act_args args) {
  args.channel = g->channel;
  args.found = g->found;
  return run(g, &act, args.who == GRID ? 3 : 1, &args);
}

void shorten_deadline(const rank *r, uint32_t milliseconds) {
  r->comm->bootstrap->job.timeout_ms = milliseconds;
  upload(r, &weft_comm_watch(r->comm)->timeout_ms, &milliseconds, sizeof milliseconds);
}
