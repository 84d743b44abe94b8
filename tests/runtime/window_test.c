/* Windows, domains and channels' counters. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/state/comm.h"
#include "tests/runtime/windows.h"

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
    upload(r, channels[9000].remote_arrived, &(uint64_t){5}, 8);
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

static void two_hosts(rank *r) {
  setenv("WEFT_HOST_ID", r->index % 3 == 1 ? "b" : "a", 1);
  join_on_a_device(r);
  const weft_topology *topology = weft_comm_topology(r->comm);
  EXPECT(topology->domains == 2 && topology->domain_ranks == (r->index % 3 == 1 ? 2 : 3));
  for (int peer = 0; peer < r->count; peer++) EXPECT(weft_comm_domain(r->comm, peer) == (peer % 3 == 1));
  weft_window *window;
  OK(weft_window_alloc(r->comm, 64, &window));
  check_window(r, window);
  weft_channel_options by_memory = {sizeof by_memory, WEFT_TRANSPORT_MEMORY};
  if (r->index < 2)
    FAILS(weft_channels_create_with(window, 1, &(int){!r->index}, &by_memory, &(weft_channel){0}), WEFT_UNSUPPORTED,
          "within a domain");
}

Test(domains, follow_the_host_id) { RUN(two_hosts, 5, .processes = true, .bare = true); }

static void as_named(rank *r) {
  int domains = (int)r->argument;
  const weft_topology *topology = weft_comm_topology(r->comm);
  EXPECT(topology->domains == domains && topology->domain_ranks == r->count / domains);
  for (int peer = 0; peer < r->count; peer++) EXPECT(weft_comm_domain(r->comm, peer) == peer % domains);
  weft_window *window;
  OK(weft_window_alloc(r->comm, 8L * r->count, &window));
  check_window(r, window);
}

Test(domains, follow_the_option_rather_than_the_setting) {
  RUN(as_named, 4, 2, .domains = "0101", .settings = {"WEFT_HOST_ID=one"});
  RUN(as_named, 4, 2, .domains = "0101", .processes = true);
}

Test(domains, eight_of_eight_ranks_and_one_of_the_largest_size_form) {
  if (!on_cpu()) cr_skip_test("this needs the CPU target");
  RUN(as_named, 64, 8, .domains = "0123456701234567012345670123456701234567012345670123456701234567");
  RUN(as_named, WEFT_MAX_DOMAIN, 1);
}

static void long_host_id(rank *r) {
  r->options.host_id = "0123456789012345678901234567890123456789012345678901234567890123";
  FAILS(weft_comm_create(&r->options, &r->comm), WEFT_INVALID, "up to 63 bytes");
}

Test(domains, a_host_id_that_is_too_long_is_refused) { RUN(long_host_id, 1, .bare = true); }

static void multicast_addresses(rank *r) {
  weft_window *window, *on_host;
  OK(weft_window_alloc(r->comm, 1000L * (r->index + 1), &window));
  OK(weft_window_alloc_host(r->comm, 1000, &on_host));
  char *own = weft_window_local(window), *everywhere = weft_window_multicast(window);
  EXPECT(everywhere || !on_cpu());
  EXPECT(weft_multicast_find(r->comm, own + 16, 984) == (everywhere ? everywhere + 16 : NULL));
  EXPECT(!weft_multicast_find(r->comm, own + 16, 985)); /* rank 1 has that much, but rank 0 does not */
  EXPECT(!weft_multicast_find(r->comm, weft_window_local(on_host), 8) && !weft_multicast_find(r->comm, r, 8));
  weft_window_destroy(window);
  EXPECT(!weft_multicast_find(r->comm, own, 8));
}

static void hidden_peer(rank *r) {
  int peer = 1 - r->index;
  weft_window *window;
  weft_channel channel;
  r->comm->members[peer].atomics = false;
  OK(weft_window_alloc(r->comm, 1000, &window));
  OK(weft_channels_create(window, 1, &peer, &channel));
  EXPECT(channel.atomics == weft_comm_topology(r->comm)->multicast);
}

Test(channels, to_a_device_that_cannot_be_seen_have_atomics_on_a_switch) {
  RUN(hidden_peer, 2);
  RUN(hidden_peer, 2, .settings = {"WEFT_MULTICAST=0"});
}

Test(windows, a_multicast_address_is_found_as_far_as_the_smallest_part_goes) { RUN(multicast_addresses, 2); }

static void architecture(rank *r) {
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  const char *start = on_cpu() ? "cpu" : strcmp(weft_target(), "hip") ? "sm_" : "gfx";
  EXPECT(!strncmp(device.architecture, start, 3) && !strchr(device.architecture, ':'));
  EXPECT(on_cpu() || isdigit(device.architecture[3]));
}

Test(devices, name_their_architecture) { RUN(architecture, 1); }

/* The link's --wrap puts this before weft_memset, by which a rank first stores to a peer. */
static __thread int stores_to_drop;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_memset(void *to, int byte, size_t bytes, weft_stream stream);
weft_status __wrap_weft_memset(void *to, int byte, size_t bytes, weft_stream stream) {
  if (bytes == 1 && stores_to_drop > 0) return stores_to_drop--, WEFT_OK;
  return __real_weft_memset(to, byte, bytes, stream);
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
