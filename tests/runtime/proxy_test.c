/* The FIFO, users' own proxies, and port channels driven from the host. */
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/transport/poller.h"
#include "tests/runtime/proxy_kernels.h"
#include "tests/runtime/rig.h"

enum { BLOCKS = 8, MOST_THREADS = BLOCKS * 512, CAPACITY = 128 };

typedef struct ledger {
  uint64_t next[MOST_THREADS], noise, *letters;
  atomic_long handled;
  long fail_at;
  int starts, device;
  pthread_t thread;
} ledger;

static weft_status note_thread(void *context) {
  ledger *l = context;
  l->starts++;
  l->thread = pthread_self();
  return weft_device_get(&l->device);
}

static weft_status check_request(void *context, const weft_request *got) {
  ledger *l = context;
  uint32_t thread = ~got->value;
  EXPECT(thread < MOST_THREADS && pthread_equal(l->thread, pthread_self()));
  uint64_t number = l->next[thread]++;
  weft_request wanted = request_of(thread, number, l->noise);
  EXPECT_THAT(got->to == wanted.to && got->from == wanted.from && got->bytes == wanted.bytes &&
                  got->port == wanted.port && got->kind == wanted.kind,
              "request %lu of thread %u is not what was pushed", number, thread);
  if (l->letters) EXPECT(l->letters[thread] == number + 1);
  if (l->letters) l->letters[thread] = -(number + 1);
  return ++l->handled == l->fail_at ? WEFT_ERROR(WEFT_EXHAUSTED, "out of stamps") : WEFT_OK;
}

static weft_proxy *make_proxy(const rank *r, ledger *l) {
  weft_proxy *proxy;
  OK(weft_proxy_create(
      r->comm, &(weft_proxy_options){sizeof(weft_proxy_options), check_request, note_thread, l, CAPACITY}, &proxy));
  return proxy;
}

static bool waits_for_proxy(weft_comm *comm) {
  weft_slow_wait wait;
  return weft_comm_slow_waits(comm, &wait, 1) == 1 && wait.kind == WEFT_WAIT_PROXY;
}

/* The proxy starts only when the FIFO is full, and is stopped and started again while requests pour in. */
static void flood(rank *r) {
  static ledger l = {.noise = UINT64_C(1) << 63};
  rig g = rig_up(r, 8);
  weft_proxy *proxy = make_proxy(r, &l);
  long each = on_cpu() ? 100 : 50, all = each * BLOCKS * g.threads;
  launch(&g, &pushes, BLOCKS, &(pushes_args){weft_proxy_fifo(proxy), g.found, NULL, each, l.noise});
  while (!waits_for_proxy(r->comm)) sleep_ms(1);
  EXPECT(l.handled == 0);
  OK(weft_proxy_start(proxy));
  FAILS(weft_proxy_start(proxy), WEFT_INVALID, "running already");
  while (l.handled < all / 4) sched_yield();
  weft_proxy_stop(proxy);
  long handled = l.handled;
  sleep_ms(20);
  EXPECT(l.handled == handled);
  OK(weft_proxy_start(proxy));
  EXPECT(!finish(&g));
  weft_proxy_destroy(proxy); /* which handles the last requests */
  EXPECT_THAT(l.handled == all && l.starts == 2, "%ld of %ld requests were handled", (long)l.handled, all);
}

Test(fifo, keeps_every_bit_and_each_threads_order_under_back_pressure) { RUN(flood, 1); }

static void letters(rank *r) {
  static ledger l;
  rig g = rig_up(r, 8);
  weft_window *window;
  OK(weft_window_alloc_host(r->comm, MOST_THREADS * sizeof *l.letters, &window));
  l.letters = weft_window_local(window);
  weft_proxy *proxy = make_proxy(r, &l);
  OK(weft_proxy_start(proxy));
  EXPECT(!run(&g, &pushes, 2, &(pushes_args){weft_proxy_fifo(proxy), g.found, l.letters, 20, 0}));
  weft_proxy_destroy(proxy);
}

Test(fifo, orders_data_both_ways) { RUN(letters, 1); }

static void stuck_pushes(rank *r) {
  static ledger l = {.fail_at = 5};
  rig g = rig_up(r, 8);
  weft_proxy *proxy = make_proxy(r, &l);
  if (r->argument) OK(weft_proxy_start(proxy));
  else shorten_deadline(r, 100);
  EXPECT(run(&g, &pushes, 1, &(pushes_args){weft_proxy_fifo(proxy), g.found, NULL, 1000, 0}) == (uint64_t)g.threads);
  if (r->argument)
    FAILS(weft_comm_status(r->comm), WEFT_EXHAUSTED, "handler on rank 0 returned WEFT_EXHAUSTED: out of stamps");
  else FAILS(weft_comm_status(r->comm), WEFT_TIMEOUT, "to have its proxy take a request");
  weft_proxy_destroy(proxy);
  EXPECT(l.handled == (r->argument ? 5 : 0));
}

Test(proxy, that_is_never_started_times_its_kernels_out) { RUN(stuck_pushes, 1, false); }
Test(proxy, whose_handler_fails_fails_the_comm) { RUN(stuck_pushes, 1, true); }

static void endless_pushes(rank *r) {
  static ledger l;
  rig g = rig_up(r, 8);
  weft_proxy *proxy = make_proxy(r, &l);
  OK(weft_proxy_start(proxy));
  launch(&g, &pushes, 1, &(pushes_args){weft_proxy_fifo(proxy), g.found, NULL, UINT64_MAX, 0});
  while (!l.handled) sleep_ms(1);
  weft_comm_abort(r->comm);
  long handled = l.handled;
  EXPECT(finish(&g) == (uint64_t)g.threads && l.handled <= handled + 1);
  weft_proxy_destroy(proxy);
}

Test(abort_hangs, not_for_a_kernel_that_only_pushes) { RUN(endless_pushes, 1); }

static weft_status refuse(void *context) { return (void)context, WEFT_ERROR(WEFT_UNSUPPORTED, "not today"); }

static void bad_proxies(rank *r) {
  weft_proxy *proxy = NULL;
  weft_proxy_options options = {sizeof options, check_request, refuse, .capacity = 1000};
  FAILS(weft_proxy_create(r->comm, NULL, &proxy), WEFT_INVALID, "needs a handler");
  FAILS(weft_proxy_create(r->comm, &options, &proxy), WEFT_INVALID, "a power of two");
  EXPECT(!proxy);
  options.capacity = 0;
  OK(weft_proxy_create(r->comm, &options, &proxy));
  FAILS(weft_proxy_start(proxy), WEFT_UNSUPPORTED, "not today");
  weft_proxy_destroy(proxy);
  OK(weft_comm_status(r->comm));
}

Test(proxy, refuses_bad_options_and_reports_its_initializer) { RUN(bad_proxies, 1); }

/* The thread that starts the proxy is on another device, and is capturing a graph. */
static weft_status use_the_runtime(void *context) {
  weft_stream stream;
  WEFT_TRY(weft_stream_create(&stream));
  weft_status status = weft_stream_synchronize(stream);
  weft_stream_destroy(stream);
  return status == WEFT_OK ? note_thread(context) : status;
}

static void on_the_right_device(rank *r) {
  ledger *l = calloc(1, sizeof *l);
  weft_proxy *proxy;
  weft_graph *graph;
  OK(weft_device_set(0));
  OK(weft_graph_begin(r->stream));
  OK(weft_proxy_create(r->comm, &(weft_proxy_options){sizeof(weft_proxy_options), check_request, use_the_runtime, l},
                       &proxy));
  OK(weft_proxy_start(proxy));
  OK(weft_graph_end(r->stream, &graph));
  EXPECT(l->starts == 1 && l->device == weft_comm_device(r->comm));
  weft_graph_destroy(graph);
  weft_proxy_destroy(proxy);
  free(l);
}

Test(costly_background_threads, a_proxy_starts_on_its_comms_device) { RUN(on_the_right_device, 2, .processes = true); }

static void confine_to(const char *list) {
  char path[32];
  FILE *file = tmpfile();
  EXPECT(file && fputs(list, file) >= 0 && fflush(file) == 0);
  snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
  weft_thread_confine(pthread_self(), path);
  fclose(file);
}

static void near_processors(rank *r) {
  (void)r;
  cpu_set_t before, after;
  char list[64];
  int last = CPU_SETSIZE - 1;
  EXPECT(sched_getaffinity(0, sizeof before, &before) == 0);
  while (!CPU_ISSET(last, &before)) last--;
  confine_to("\n");
  confine_to("5000-6000\n");
  EXPECT(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_EQUAL(&before, &after));
  snprintf(list, sizeof list, "5000,%d-%d\n", last, last + 7);
  confine_to(list);
  EXPECT(sched_getaffinity(0, sizeof after, &after) == 0 && CPU_COUNT(&after) == 1 && CPU_ISSET(last, &after));
}

Test(proxy, keeps_to_the_listed_processors_that_it_may_use) { RUN(near_processors, 1, .bare = true); }

static void from_the_host(rank *r) {
  enum { BYTES = 600 << 10 };
  rig g = rig_up(r, (size_t)3 * BYTES + 8);
  weft_port *port;
  bool signalled;
  OK(weft_port_of(r->comm, &g.channel, &port));
  upload(r, g.memory + BYTES - 8, &(uint64_t){10 + r->index}, 8);
  OK(weft_port_poll(port, &signalled));
  EXPECT(!signalled);
  meet(r);

  FAILS(weft_port_put(port, (size_t)3 * BYTES, 0, 9), WEFT_INVALID, "the host of rank");
  FAILS(weft_port_get(port, 0, SIZE_MAX, 2), WEFT_INVALID, "keep within it");
  FAILS(weft_port_atomic_add(port, 4, 1), WEFT_INVALID, "multiple of 8");
  PERFORM(&g, THREAD, PUT, BYTES, 0, BYTES); /* the host's signal speaks for the kernel's put too */
  OK(weft_port_atomic_add(port, (size_t)3 * BYTES, INT64_MIN + 1));
  OK(weft_port_signal(port));
  while (!signalled) OK(weft_port_poll(port, &signalled));
  OK(weft_port_wait(port));
  EXPECT(word_at(r, g.memory + (size_t)2 * BYTES - 8) == 11U - r->index);
  EXPECT(word_at(r, g.memory + (size_t)3 * BYTES) == (uint64_t)INT64_MIN + 1);

  OK(weft_port_get(port, (size_t)2 * BYTES, BYTES, BYTES));
  OK(weft_port_flush(port));
  EXPECT(word_at(r, g.memory + (size_t)3 * BYTES - 8) == 10U + r->index);
  meet(r);
  OK(weft_port_put(port, (size_t)3 * BYTES, BYTES - 8, 8));
  OK(weft_port_signal(port));
  OK(weft_port_wait(port));
  EXPECT(word_at(r, g.memory + (size_t)3 * BYTES) == 11U - r->index);
  meet(r);
}

Test(host, puts_gets_adds_signals_and_waits_on_a_kernels_channel) { RUN_EACH_PORT(from_the_host, 2); }

/* More than the proxy will queue, so that the caller has to wait. */
static void many_signals(rank *r) {
  enum { SIGNALS = 70000 };
  rig g = rig_up(r, 8);
  weft_port *port;
  OK(weft_port_of(r->comm, &g.channel, &port));
  for (int i = 0; i < SIGNALS; i++) OK(weft_port_signal(port));
  for (int i = 0; i < SIGNALS; i++) OK(weft_port_wait(port));
  shorten_deadline(r, 100);
  FAILS(weft_port_wait(port), WEFT_TIMEOUT, "the host of rank 0 waited 100 ms for rank 0 to signal");
}

Test(host, counts_each_signal_once_and_keeps_the_deadline) { RUN(many_signals, 1, .settings = {"WEFT_TEST_WAY=tcp"}); }

static void waiting_for_a_leaver(rank *r) {
  rig g = rig_up(r, 8);
  weft_port *port;
  OK(weft_port_of(r->comm, &g.channel, &port));
  if (r->index == 1) OK(weft_port_signal(port));
  if (r->index == 1) return;
  OK(weft_port_wait(port));
  FAILS(weft_port_wait(port), WEFT_PEER_LOST, "rank 1 has left the job");
}

Test(host, names_a_peer_that_has_left) {
  RUN(waiting_for_a_leaver, 2, .processes = true, .settings = {"WEFT_TEST_WAY=tcp"});
}

static void misuse(rank *r) {
  rig g = rig_up(r, 64);
  weft_port *port;
  weft_channel by_memory;
  OK(weft_channels_create(g.window, 1, &r->index, &by_memory));
  FAILS(weft_port_of(r->comm, &by_memory, &port), WEFT_INVALID, "a memory channel has no port");
  if (r->argument) {
    raw_args stray = {g.channel.fifo, {0, 0, 65, .port = g.channel.port, .kind = WEFT_REQUEST_PUT}};
    run(&g, &raw_push, 1, &stray);
    FAILS(await_failure(r->comm), WEFT_INVALID, "asked for 65 from offset 0");
    return;
  }
  weft_window_destroy(g.window);
  OK(weft_comm_trim(r->comm));
  FAILS(weft_port_of(r->comm, &g.channel, &port), WEFT_INVALID, "has been destroyed");
  PERFORM(&g, THREAD, SIGNAL);
  FAILS(await_failure(r->comm), WEFT_INVALID, "a channel whose window has been destroyed");
}

Test(proxy, checks_requests_itself) {
  for (long raw = 0; raw < 2; raw++) RUN(misuse, 1, raw, .settings = {"WEFT_TEST_WAY=tcp"});
}
