/* Handles, windows, domains and channels' counters, and that all of them are given back. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "runtime/comm.h"
#include "runtime/courier.h"
#include "tests/harness/ranks.h"

static uint64_t word_at(const rank *r, const void *device) {
  uint64_t word;
  download(r, &word, device, sizeof word);
  return word;
}

static void handles(rank *r) {
  weft_handle *notes = (weft_handle *)r->board->notes;
  weft_offer *offers[3] = {NULL};
  char *own, *first, *second, *late = NULL;
  OK(weft_alloc(1 << 20, (void **)&own));
  if (r->index == 0) {
    upload(r, own + 4104, &(uint64_t){42}, 8);
    OK(weft_export(own + 4104, 8, &offers[0], &notes[0]));
    OK(weft_export(own, 1 << 20, &offers[1], &notes[1]));
    FAILS(weft_export(own + 8, 4 << 20, &offers[2], &notes[2]), WEFT_INVALID, "past the end");
  }
  meet(r);
  OK(weft_import(&notes[0], (void **)&first));
  OK(weft_import(&notes[1], (void **)&second));
  EXPECT_THAT(first == second + 4104, "one allocation was opened twice");
  meet(r);
  if (r->index == 0) weft_withdraw(offers[0]), weft_withdraw(offers[1]);
  OK(weft_free(own));
  OK(weft_free(second));
  meet(r);
  EXPECT(word_at(r, first) == 42);
  meet(r);
  OK(weft_free(first));
  meet(r);
  FAILS(weft_free(first), WEFT_INVALID, "freed already");
  EXPECT(weft_import(&notes[0], (void **)&late) != WEFT_OK && !late);
  FAILS(weft_import(&(weft_handle){{1}}, (void **)&late), WEFT_INVALID, "weft_export");
  FAILS(weft_alloc(0, (void **)&late), WEFT_INVALID, "0 bytes");
  FAILS(weft_alloc((size_t)1 << 44, (void **)&late), WEFT_EXHAUSTED, "less");
}

Test(handles, lead_to_interior_pointers_and_are_counted) {
  RUN(handles, 2, .processes = true);
  RUN(handles, 2);
}

static void descriptors(rank *r) {
  (void)r;
  int ends[2], fd = -1;
  char byte = 0;
  weft_courier *courier;
  weft_courier_address address, guess;
  EXPECT(pipe(ends) == 0);
  OK(weft_courier_start(ends[0], &courier, &address));
  guess = address;
  guess.token[15] ^= 1;
  FAILS(weft_courier_fetch(&guess, &fd), WEFT_INVALID, "does not accept");
  EXPECT(fd == -1);
  OK(weft_courier_fetch(&address, &fd));
  EXPECT(write(ends[1], "x", 1) == 1 && read(fd, &byte, 1) == 1 && byte == 'x');
  weft_courier_stop(courier);
  FAILS(weft_courier_fetch(&address, &fd), WEFT_UNSUPPORTED, "withdrawn");
}

Test(handles, a_descriptor_goes_only_to_holders_of_its_token) { RUN(descriptors, 1, .bare = true); }

static void during_a_capture(rank *r) {
  void *buffer, *kept;
  weft_window *window;
  weft_graph *graph;
  OK(weft_alloc(8, &kept));
  OK(weft_graph_begin(r->stream));
  OK(weft_memset(kept, 1, 8, r->stream));
  OK(weft_alloc(4096, &buffer));
  OK(weft_window_register(r->comm, buffer, 4096, &window));
  weft_window_destroy(window);
  OK(weft_comm_trim(r->comm));
  OK(weft_free(buffer));
  OK(weft_graph_end(r->stream, &graph));
  OK(weft_graph_launch(graph, r->stream));
  EXPECT(word_at(r, kept) == 0x0101010101010101);
  weft_graph_destroy(graph);
  OK(weft_free(kept));
}

Test(memory, may_come_and_go_during_a_capture) { RUN(during_a_capture, 2, .processes = true); }

/* Each rank writes its number into every part that it can reach, at its own place. */
static void check_window(rank *r, const weft_window *window) {
  for (int peer = 0; peer < r->count; peer++) {
    weft_span span = weft_window_span(window, peer);
    EXPECT(!!span.base == (weft_comm_domain(r->comm, peer) == weft_comm_domain(r->comm, r->index)));
    if (span.base) upload(r, span.base + 8L * r->index, &(uint64_t){r->index + 1}, 8);
  }
  meet(r);
  for (int peer = 0; peer < r->count; peer++)
    if (weft_window_span(window, peer).base)
      EXPECT(word_at(r, (char *)weft_window_local(window) + 8L * peer) == peer + 1U);
  meet(r);
}

static void windows(rank *r) {
  weft_window *window, *none = NULL;
  char *buffer;
  uint64_t id;
  size_t offset;
  OK(weft_window_alloc(r->comm, 1000L * (r->index + 1), &window));
  EXPECT(word_at(r, (char *)weft_window_local(window) + 992) == 0);
  for (int peer = 0; peer < r->count; peer++) EXPECT(weft_window_span(window, peer).bytes == 1000U * (peer + 1));
  check_window(r, window);

  OK(weft_alloc(8192, (void **)&buffer));
  char *part = buffer + 24L * (r->index + 1);
  OK(weft_window_register(r->comm, part, 100, &window));
  check_window(r, window);
  EXPECT(weft_window_find(r->comm, part + 90, 10, &id, &offset) && offset == 90 &&
         id == weft_window_span(window, 0).window);
  EXPECT(!weft_window_find(r->comm, part + 90, 11, &id, &offset) &&
         !weft_window_find(r->comm, part - 1, 2, &id, &offset));
  weft_window_destroy(window);
  EXPECT(!weft_window_find(r->comm, part, 1, &id, &offset));

  /* One rank's mistake is every rank's error, and the comm is none the worse. */
  FAILS(weft_window_register(r->comm, r->index == 1 ? NULL : buffer, 8, &none), WEFT_INVALID, "rank 1: cannot share");
  FAILS(weft_window_alloc(r->comm, r->index == 2 ? (size_t)1 << 44 : 8, &none), WEFT_EXHAUSTED, "rank 2: ");
  EXPECT(!none);
  OK(weft_window_register(r->comm, buffer, 8192, &window));
  check_window(r, window);
  OK(weft_free(buffer));
}

Test(windows, may_differ_in_size_and_place) {
  RUN(windows, 3, .processes = true);
  RUN(windows, 3);
}

static void heap_windows(rank *r) {
  uint64_t words[2];
  weft_window *window;
  weft_status status = weft_window_register(r->comm, words, sizeof words, &window);
  if (r->argument) FAILS(status, WEFT_UNSUPPORTED, "allocate it with weft_alloc");
  else OK(status), check_window(r, window);
}

Test(windows, on_the_cpu_target_any_memory_serves_ranks_of_one_process) {
  if (!on_cpu()) cr_skip_test("this needs the CPU target");
  RUN(heap_windows, 2);
  RUN(heap_windows, 2, 1, .processes = true);
}

static void many_windows(rank *r) {
  weft_window *made[WEFT_MAX_WINDOWS], *extra;
  char *buffer;
  OK(weft_alloc(64L * WEFT_MAX_WINDOWS, (void **)&buffer));
  for (long i = 0; i < WEFT_MAX_WINDOWS; i++) OK(weft_window_register(r->comm, buffer + 64 * i, 64, &made[i]));
  for (int i = 0; i < WEFT_MAX_WINDOWS; i += 85) check_window(r, made[i]);
  if (r->index == 0) weft_window_destroy(made[600]);
  FAILS(weft_window_register(r->comm, buffer, 64, &extra), WEFT_EXHAUSTED, "up to 1024 windows");
  if (r->index != 0) weft_window_destroy(made[600]);
  OK(weft_window_register(r->comm, buffer, 64, &extra));
  check_window(r, extra);
  OK(weft_free(buffer));
}

Test(sizes_of_32_bits, hundreds_of_windows_work_and_the_limit_is_clear) { RUN(many_windows, 2, .processes = true); }

static void channel_pool(rank *r) {
  int *peers = malloc(WEFT_MAX_CHANNELS * sizeof *peers);
  weft_channel *channels = malloc(WEFT_MAX_CHANNELS * sizeof *channels);
  weft_window *window, *other;
  for (int i = 0; i < WEFT_MAX_CHANNELS; i++) peers[i] = 1 - r->index;
  for (int round = 0; round < 2; round++) {
    OK(weft_window_alloc(r->comm, 64, &window));
    OK(weft_channels_create(window, WEFT_MAX_CHANNELS, peers, channels));
    EXPECT(word_at(r, &channels[9000].counters->arrived) == 0);
    meet(r);
    upload(r, &channels[9000].remote_counters->arrived, &(uint64_t){5}, 8);
    FAILS(weft_channels_create(window, 1, peers, channels), WEFT_EXHAUSTED, "up to 16384 channels");
    EXPECT(word_at(r, &channels[9000].counters->arrived) == 5);
    weft_window_destroy(window);
  }
  OK(weft_window_alloc(r->comm, 64, &window));
  OK(weft_window_alloc(r->comm, 64, &other));
  FAILS(weft_channels_create(r->index ? window : other, 1, peers, channels), WEFT_MISMATCH, "different windows");
  FAILS(weft_channels_create(window, 1, &(int){2}, channels), WEFT_INVALID, "no rank 2 of 2");
  OK(weft_channels_create(window, 1, peers, channels));
  free(peers);
  free(channels);
}

Test(channels, counters_return_to_the_pool_with_their_window) { RUN(channel_pool, 2); }

static void join_on_a_device(rank *r) {
  int devices;
  OK(weft_device_count(&devices));
  OK(weft_device_set(r->index % devices));
  if (!r->stream) OK(weft_stream_create(&r->stream));
  OK(weft_comm_create(&r->options, &r->comm));
}

static void two_hosts(rank *r) {
  setenv("WEFT_HOST_ID", r->index % 3 == 1 ? "b" : "a", 1);
  join_on_a_device(r);
  const weft_topology *topology = weft_comm_topology(r->comm);
  EXPECT(topology->domains == 2 && topology->domain_ranks == (r->index % 3 == 1 ? 2 : 3));
  for (int peer = 0; peer < r->count; peer++) EXPECT(weft_comm_domain(r->comm, peer) == (peer % 3 == 1));
  weft_window *window;
  OK(weft_window_alloc(r->comm, 64, &window));
  check_window(r, window);
  FAILS(weft_channels_create(window, 1, &(int){r->index % 3 != 1}, &(weft_channel){0}), WEFT_UNSUPPORTED,
        "within a domain");
}

Test(domains, follow_the_host_id) { RUN(two_hosts, 5, .processes = true, .bare = true); }

/* The link's --wrap puts this before weft_memset, by which a rank first stores to a peer. */
static __thread int stores_to_drop;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_memset(void *to, int byte, size_t bytes, weft_stream stream);
weft_status __wrap_weft_memset(void *to, int byte, size_t bytes, weft_stream stream) {
  if (bytes == 1 && stores_to_drop > 0) return stores_to_drop--, WEFT_OK;
  return __real_weft_memset(to, byte, bytes, stream);
}

/* These two stand for a vendor whose memory has two kinds of handle, of which `working_ways` work. */
static int working_ways = -1;
static char vendor_memory[64];

weft_status __real_weft_gpu_export(const weft_region *region, weft_ticket *ticket, int *fd);
weft_status __wrap_weft_gpu_export(const weft_region *region, weft_ticket *ticket, int *fd) {
  if (working_ways < 0) return __real_weft_gpu_export(region, ticket, fd);
  ticket->ways = 1U << WEFT_WAY_FABRIC | 1U << WEFT_WAY_LEGACY;
  return WEFT_OK;
}

weft_status __real_weft_gpu_open(const weft_ticket *ticket, weft_way way, int fd, size_t bytes, weft_region *region);
weft_status __wrap_weft_gpu_open(const weft_ticket *ticket, weft_way way, int fd, size_t bytes, weft_region *region) {
  if (working_ways < 0) return __real_weft_gpu_open(ticket, way, fd, bytes, region);
  if (!(working_ways >> way & 1)) return WEFT_ERROR(WEFT_GPU, "way %d is shut", way);
  *region = (weft_region){.base = vendor_memory + way, .bytes = bytes, .origin = WEFT_OPENED};
  return WEFT_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static void dropped_stores(rank *r) {
  if (r->index == 1) stores_to_drop = 1;
  join_on_a_device(r);
  EXPECT(weft_comm_topology(r->comm)->domains == 1 && weft_comm_topology(r->comm)->link == WEFT_LINK_HOST);
  weft_window *window;
  void *buffer;
  OK(weft_window_alloc(r->comm, 64, &window));
  check_window(r, window);
  OK(weft_alloc(64, &buffer));
  FAILS(weft_window_register(r->comm, buffer, 64, &window), WEFT_UNSUPPORTED, "weft_window_alloc");
  OK(weft_free(buffer));
}

Test(peer_access_that_drops_stores, is_found_at_start_up_and_all_fall_back) {
  RUN(dropped_stores, 3, .processes = true, .bare = true);
}

static void fall_back_between_ways(rank *r) {
  weft_offer *offer;
  char own[8], *opened = NULL;
  working_ways = 0;
  OK(weft_export(own, sizeof own, &offer, (weft_handle *)r->board->notes[r->index]));
  meet(r);
  const weft_handle *theirs = (weft_handle *)r->board->notes[1 - r->index];
  FAILS(weft_import(theirs, (void **)&opened), WEFT_GPU,
        "by fabric handle: way 1 is shut; by legacy handle: way 2 is shut");
  for (int best = WEFT_WAY_LEGACY; best >= WEFT_WAY_FABRIC; best--) {
    working_ways |= 1 << best;
    OK(weft_import(theirs, (void **)&opened));
    EXPECT(opened == vendor_memory + best);
    OK(weft_free(opened));
  }
  weft_withdraw(offer);
}

Test(handles, the_importer_takes_the_first_way_that_works) {
  if (!on_cpu()) cr_skip_test("this stands in for the vendor, on the CPU target");
  RUN(fall_back_between_ways, 2, .processes = true, .bare = true);
}

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  EXPECT(folder);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

typedef struct usage {
  int descriptors, threads, shared_mappings;
} usage;

static usage usage_now(rank *r) {
  meet(r);
  sleep_ms(200); /* for a meeting's thread to end */
  usage now = {entries_in("/proc/self/fd"), entries_in("/proc/self/task"), shared_mappings()};
  meet(r);
  return now;
}

static void expect_usage(rank *r, usage before) {
  usage after = usage_now(r);
  EXPECT_THAT(!memcmp(&before, &after, sizeof after),
              "descriptors went from %d to %d, threads from %d to %d, mappings from %d to %d", before.descriptors,
              after.descriptors, before.threads, after.threads, before.shared_mappings, after.shared_mappings);
}

static void rounds(rank *r) {
  usage before = {0};
  for (int round = 0; round <= 200; round++) {
    size_t bytes = on_cpu() ? 4 << 20 : 1 << 30;
    void *buffer;
    weft_window *window;
    OK(weft_alloc(bytes, &buffer));
    OK(weft_window_register(r->comm, buffer, bytes, &window));
    OK(weft_free(buffer));
    if (round % 10 == 0) { /* with a window still alive */
      weft_comm_destroy(r->comm);
      join_on_a_device(r);
    } else {
      weft_window_destroy(window);
    }
    if (round == 0) before = usage_now(r);
  }
  expect_usage(r, before);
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

static void restored_device(rank *r) {
  int devices, current;
  weft_window *window;
  OK(weft_device_count(&devices));
  OK(weft_device_set((r->index + 1) % devices));
  OK(weft_window_alloc(r->comm, 64, &window));
  OK(weft_device_get(&current));
  EXPECT(current == (r->index + 1) % devices && weft_comm_device(r->comm) == r->index % devices);
}

Test(comm, calls_leave_the_current_device_alone) { RUN(restored_device, 2); }
