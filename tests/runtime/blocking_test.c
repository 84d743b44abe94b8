/* GPU runtime calls that wait for kernels, and what the proxy's threads cost. */
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "tests/runtime/proxy_kernels.h"
#include "tests/runtime/rig.h"
#include "tests/runtime/windows.h"

static weft_channel by_tcp(weft_window *window, int peer) {
  weft_channel channel;
  OK(weft_channels_create_with(window, 1, &peer,
                               &(weft_channel_options){sizeof(weft_channel_options), WEFT_TRANSPORT_TCP}, &channel));
  return channel;
}

/* The link's --wrap puts this before weft_memcpy, which then sticks on every thread but the rank's own. */
static atomic_int copies_stuck = -1;
static __thread bool is_a_rank;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream);

weft_status __wrap_weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream) {
  if (!is_a_rank && copies_stuck >= 0) copies_stuck++;
  while (!is_a_rank && copies_stuck >= 0) sleep_ms(1);
  return __real_weft_memcpy(to, from, bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier)

static void beside_a_stuck_copy(rank *r) {
  is_a_rank = true;
  rig g = rig_up(r, 1 << 16); /* by TCP, in host memory */
  weft_window *on_device;
  OK(weft_window_alloc(r->comm, 64, &on_device));
  rig staged = g;
  staged.channel = by_tcp(on_device, 1 - r->index);
  copies_stuck = 0;
  PERFORM(&staged, THREAD, PUT_SIGNAL, 32, 0, 32);
  while (!copies_stuck) sleep_ms(1);

  EXPECT(!run(&g, &exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, 10, 1024, 8, BY_GET}));
  OK(weft_memset(g.memory, 0, 1 << 16, r->stream));
  EXPECT(!PERFORM(&g, THREAD, FLUSH) && PERFORM(&staged, THREAD, POLL) == 1);
  meet(r);
  EXPECT(!run(&g, &packet_exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, 10, 1024}));
  EXPECT(copies_stuck == 1);
  meet(r);
  copies_stuck = -1;
  EXPECT(!PERFORM(&staged, THREAD, WAIT));
}

Test(a_proxy_stuck_in_the_gpu_runtime, holds_up_no_channel_in_host_memory) {
  RUN(beside_a_stuck_copy, 2, .processes = true, .settings = {"WEFT_TEST_WAY=tcp:host", "WEFT_STAGE=1"});
}

/* Rank 1 starts only when rank 0 has filled its queue, or has had time to get stuck trying. */
static void behind_a_full_queue(rank *r) {
  rig g = rig_up(r, 1 << 20);
  static char pageable[4096];
  void *spare;
  OK(weft_alloc(sizeof pageable, &spare));
  meet(r);
  if (r->index == 1) sleep_ms(300);
  launch(&g, &exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, 20, 1 << 15, 8, JOINED});
  for (int i = 0; i < 2000; i++) OK(weft_launch(&bystander, (weft_shape){1, 1}, &i, r->stream));
  OK(weft_memcpy(pageable, spare, sizeof pageable, NULL));
  EXPECT(!finish(&g));
  OK(weft_free(spare));
}

Test(a_proxy_stuck_in_the_gpu_runtime, not_with_one_hardware_queue_full_of_launches) {
  RUN(behind_a_full_queue, 2, .processes = true,
      .settings = {"WEFT_TEST_WAY=tcp:host", "CUDA_DEVICE_MAX_CONNECTIONS=1"});
}

/* A kernel waits for a signal that needs the proxy, while another is launched for the first time. Only one that was
 * not loaded beforehand, beside a channel that needs the GPU runtime, may make it time out. */
static void first_launch(rank *r) {
  bool loaded = r->argument, in_host_memory = strstr(weft_setting("WEFT_TEST_WAY"), ":host");
  rig g = rig_up(r, 4096);
  weft_stream other;
  OK(weft_stream_create(&other));
  if (loaded) OK(weft_kernel_load(&bystander, 1, NULL));
  else if (!in_host_memory) shorten_deadline(r, 1000);
  EXPECT(!PERFORM(&g, THREAD, FLUSH));
  meet(r);
  if (r->index == 1) {
    sleep_ms(100);
    PERFORM(&g, THREAD, PUT_SIGNAL, 0, 0, 4096);
  } else {
    launch(&g, &act, 1, &(act_args){g.channel, g.found, THREAD, WAIT});
    OK(weft_launch(&bystander, (weft_shape){1, 1}, &r->index, other));
    if (finish(&g)) {
      EXPECT(!loaded && !in_host_memory);
      FAILS(weft_comm_status(r->comm), WEFT_TIMEOUT, "to signal");
    }
    OK(weft_stream_synchronize(other));
  }
  meet(r);
  weft_stream_destroy(other);
}

Test(lazy_kernel_loading, hangs_nothing) {
  for (long loaded = 0; loaded < 2; loaded++)
    RUN_EACH_PORT(first_launch, 2, loaded, .processes = true, .settings = {"CUDA_MODULE_LOADING=LAZY"});
}

static int threads_named(const char *wanted) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  EXPECT(tasks);
  for (const struct dirent *task; (task = readdir(tasks));) {
    char path[300], name[32];
    snprintf(path, sizeof path, "/proc/self/task/%s/comm", task->d_name);
    FILE *file = fopen(path, "r");
    count += file && fscanf(file, "%31s", name) == 1 && !strcmp(name, wanted);
    if (file) fclose(file);
  }
  closedir(tasks);
  return count;
}

static void idle_ports(rank *r) {
  enum { COMMS = 8 };
  weft_comm *comms[COMMS];
  weft_port *ports[COMMS];
  rig_up(r, 8);
  EXPECT(threads_named("weft-proxy") == 0);
  for (int i = 0; i < COMMS; i++) {
    weft_window *window;
    OK(weft_comm_create(&r->options, &comms[i]));
    OK(weft_window_alloc(comms[i], 64, &window));
    weft_channel channel = by_tcp(window, 1 - r->index);
    OK(weft_port_of(comms[i], &channel, &ports[i]));
  }
  EXPECT(threads_named("weft-proxy") == 1);
  clock_t start = clock();
  sleep_ms(10000);
  double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
  EXPECT_THAT(seconds < 1, "8 idle comms with ports took %.2f s of CPU time", seconds);
  for (int i = 0; i < COMMS; i++) {
    weft_comm_wake(comms[i]);
    OK(weft_port_put(ports[i], 32, 0, 32));
    OK(weft_port_signal(ports[i]));
    OK(weft_port_wait(ports[i]));
    weft_comm_destroy(comms[i]);
  }
  while (threads_named("weft-proxy") || threads_named("weft-copier"))
    sleep_ms(1); /* a joined thread lingers in /proc */
}

Test(costly_background_threads, one_proxy_serves_a_device_and_sleeps_when_idle) {
  if (SANITIZED) cr_skip_test("a sanitizer's own work would be counted");
  RUN(idle_ports, 2, .processes = true, .settings = {"WEFT_STAGE=1"});
}

/* Each round's window is mapped until both ranks have made the next. */
static void rounds(rank *r) {
  usage before = {0};
  for (int comms = 0; comms < 3; comms++) {
    for (int round = 0, mappings = 0; round < (is_small() ? 4 : 20); round++) {
      weft_window *window = make_window(r, on_cpu() ? 1 << 20 : 1 << 28);
      weft_channel channel = make_channel(window, 1 - r->index);
      weft_port *port;
      OK(weft_port_of(r->comm, &channel, &port));
      OK(weft_port_put(port, 4096, 0, 4096));
      if (round == 0) mappings = shared_mappings();
      EXPECT(shared_mappings() == mappings);
      weft_window_destroy(window);
    }
    weft_comm_destroy(r->comm);
    if (comms == 0) before = usage_now(r);
    if (comms == 2) expect_usage(r, before);
    join_on_a_device(r);
  }
}

Test(leaks, ports_give_everything_back) {
  RUN_EACH_PORT(rounds, 2, .processes = true, .settings = {"WEFT_RDMA_QUEUE_PAIRS=1"});
}
