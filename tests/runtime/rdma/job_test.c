/* Whole jobs over RDMA. Each rank is a domain of its own, and odd and even ranks are at opposite ends of the cable. */
#include <string.h>
#include <sys/resource.h>

#include "runtime/proxy/state.h"
#include "runtime/transport/rdma/flush.h"
#include "tests/runtime/rdma/gdrcopy.h"
#include "tests/runtime/rig.h"
#include "tests/runtime/windows.h"

#define RUN_APART(...) RUN(__VA_ARGS__, .processes = true, .bare = true)

static void expect_guest(void) {
  cr_assert(weft_setting("WEFT_TEST_GUEST"), "run this suite through tests/runtime/rdma/in_guest");
}

static void change_network(const char *command) {
  char output[512];
  EXPECT_THAT(shell(output, sizeof output, "%s", command) == 0, "%s", output);
}

static void join_apart(rank *r) {
  setenv("WEFT_HOST_ID", (char[]){(char)('a' + r->index), '\0'}, 1);
  setenv("WEFT_RDMA_DEVICES", r->index % 2 ? "rxe1" : "rxe0", 0);
  join_on_a_device(r);
}

static uint64_t trade(const rig *g, uint32_t rounds, manner how) {
  return run(g, &exchange, 1, &(exchange_args){g->channel, g->found, BLOCK, rounds, 4096, 8, how});
}

static void expect_refusal(rank *r, weft_status made, weft_status wanted, const char *words) {
  EXPECT(made != WEFT_OK);
  FAILS(await_failure(r->comm), wanted, words);
}

/* Rank 1 may have no port. */
static void left_to_choose(rank *r) {
  if (r->argument && r->index == 1) setenv("WEFT_RDMA_DEVICES", "^rxe", 1);
  join_apart(r);
  rig g = rig_up(r, 1 << 16);
  EXPECT(g.channel.transport == (r->argument ? WEFT_TRANSPORT_TCP : WEFT_TRANSPORT_RDMA));
  EXPECT(!trade(&g, 2, JOINED));
}

TestSuite(network, .init = expect_guest);

Test(network, is_rdma_if_both_ranks_have_it_and_else_tcp) {
  for (long lacking = 0; lacking < 2; lacking++) RUN_APART(left_to_choose, 2, lacking);
}

/* Rank 0 takes atomics, so even a peer that takes none adds by its NIC: the host's adds could lose the NIC's. */
static void mixed_modes(rank *r) {
  setenv("WEFT_RDMA_SIGNAL", r->index ? "immediate" : "atomic", 1);
  join_apart(r);
  rig g = rig_up(r, 8);
  PERFORM(&g, THREAD, ADD, 0, -5);
  PERFORM(&g, THREAD, SIGNAL);
  EXPECT(!PERFORM(&g, THREAD, WAIT) && !PERFORM(&g, THREAD, FLUSH) && word_at(r, g.memory) == (uint64_t)-5);
  EXPECT(r->comm->ports->conns->bounce.taken == (r->index == 0));
}

Test(network, an_add_takes_the_way_that_its_words_owner_chose) { RUN_APART(mixed_modes, 2); }

static void link_local_only(rank *r) {
  if (r->index == 1) {
    change_network("ip link add w2 up type veth && rdma link add rxe2 type rxe netdev w2 && ip link set veth0 up");
    setenv("WEFT_RDMA_DEVICES", "^rxe0,rxe1", 1);
  }
  join_apart(r);
  weft_channel channel;
  weft_status status = weft_channels_create(make_window(r, 64), 1, (int[]){1 - r->index}, &channel);
  if (r->index == 1) change_network("rdma link delete rxe2 && ip link delete w2");
  expect_refusal(r, status, WEFT_UNSUPPORTED, "rxe2:1 has only the link-local address fe80::");
  EXPECT(strstr(weft_last_error(), "WEFT_RDMA_GID_INDEX"));
}

/* A NIC would carry out the writes of a rank that resumes, whatever the hosts know. */
static void shrunk(rank *r) {
  join_apart(r);
  rig g = rig_up(r, 1 << 16);
  EXPECT(!trade(&g, 2, JOINED));
  meet(r);
  weft_comm *child;
  weft_comm_abort(r->comm);
  OK(weft_comm_shrink(r->comm, (int[]){1 - r->index}, 1, NULL, &child));
  const weft_ports *ports = r->comm->ports;
  EXPECT(ports->conns);
  for (const weft_conn *conn = ports->conns; conn; conn = conn->next) EXPECT(!conn->connection.state);
  weft_comm_destroy(child);
}

Test(network, a_shrink_ends_the_failed_parents_queue_pairs) { RUN_APART(shrunk, 2); }

TestSuite(wrong_local_address, .init = expect_guest);

Test(wrong_local_address, is_named_on_every_rank) { RUN_APART(link_local_only, 2, .settings = {"WEFT_NETWORK=rdma"}); }

static void little_lockable_memory(rank *r) {
  if (r->index == 1) EXPECT(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 << 10, 64 << 10}) == 0);
  join_apart(r);
  weft_window *window = make_window(r, 1 << 20);
  weft_channel channel;
  weft_status status = r->index < 2 ? weft_channels_create(window, 1, (int[]){1 - r->index}, &channel) : WEFT_EXHAUSTED;
  expect_refusal(r, status, WEFT_EXHAUSTED, "may lock only 64 KiB of memory, so raise that limit (ulimit -l");
}

TestSuite(container_limits, .init = expect_guest);

Test(container_limits, too_little_lockable_memory_is_named_on_every_rank) {
  RUN_APART(little_lockable_memory, 3, .wrapper = {"setpriv", "--bounding-set", "-ipc_lock"});
}

/* Both ends of the cable are this machine's, so without this they drop each other's packets in silence. */
static void carry_packets(bool on) {
  char output[512];
  EXPECT(shell(output, sizeof output, "echo %d | tee /proc/sys/net/ipv4/conf/v[01]/accept_local", on) == 0);
}

/* The bootstrap's sockets are on loopback, so only RDMA can tell. Rank 2 looks on. */
static void cutting_the_cable(rank *r) {
  setenv("WEFT_RDMA_SIGNAL", r->argument ? "immediate" : "atomic", 1);
  join_apart(r);
  rig g = rig_up(r, 1 << 16);
  if (r->index < 2) {
    g.channel = make_channel(g.window, 1 - r->index);
    EXPECT(!trade(&g, 2, JOINED));
    launch(&g, &exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, UINT32_MAX, 4096, 8, JOINED});
  }
  meet(r);
  if (r->index == 2) carry_packets(false);
  else EXPECT(finish(&g) == (uint64_t)g.threads);
  FAILS(await_failure(r->comm), WEFT_PEER_LOST, "transport retry counter exceeded (status 12");
  EXPECT(strstr(weft_last_error(), "rank 0 lost its RDMA connection to rank 1") ||
         strstr(weft_last_error(), "rank 1 lost its RDMA connection to rank 0"));
}

static void mend_the_cable(void) {
  if (weft_setting("WEFT_TEST_GUEST")) carry_packets(true);
}

TestSuite(lost_peers, .init = expect_guest, .fini = mend_the_cable);

Test(lost_peers, one_that_is_cut_off_is_named_with_the_status_on_every_rank) {
  for (long immediates = 0; immediates < 2; immediates++) {
    mend_the_cable();
    RUN_APART(cutting_the_cable, 3, immediates, .settings = {"WEFT_RDMA_ACK_TIMEOUT=16", "WEFT_TIMEOUT_MS=0"});
  }
}

/* The CPU target's memory is all the host's. Here some is hidden from it, as a GPU's would be. */
static const weft_region *hidden_control;
static size_t hidden_size;

// NOLINTBEGIN(bugprone-reserved-identifier)
char *__real_weft_gpu_host_view(const weft_region *region);

char *__wrap_weft_gpu_host_view(const weft_region *region) {
  bool hidden = region == hidden_control || region->origin == WEFT_ADOPTED || region->bytes == hidden_size;
  return hidden ? NULL : __real_weft_gpu_host_view(region);
}
// NOLINTEND(bugprone-reserved-identifier)

typedef enum counting { BY_THE_NIC, IN_HOST_MEMORY, THROUGH_GDRCOPY, COUNTINGS } counting;

static void gpu_direct(rank *r) {
  static char memory[1 << 16];
  counting how = (counting)r->argument;
  setenv("WEFT_RDMA_FLUSH", how == BY_THE_NIC ? "0" : "1", 1);
  if (how == THROUGH_GDRCOPY) stand_in_for_gdrcopy();
  join_apart(r);
  hidden_control = &r->comm->members[r->index].mapping->region;
  rig g = rig_up(r, 64);
  OK(weft_window_register(r->comm, memory, sizeof memory, &g.window));
  g.channel = make_channel(g.window, 1 - r->index);
  EXPECT(!trade(&g, 3, JOINED) && !trade(&g, 3, BY_GET));

  bool on_device = (uintptr_t)g.channel.arrived - (uintptr_t)hidden_control->base < hidden_control->bytes;
  const weft_rdma_nic *nic = r->comm->ports->transports[WEFT_TRANSPORT_RDMA].endpoint.state;
  EXPECT(r->comm->ports->windows->direct && on_device == (how != IN_HOST_MEMORY));
  EXPECT(how == BY_THE_NIC ? !nic->flusher : nic->flusher->done > 0);
  meet(r);
}

TestSuite(gpu_direct, .init = expect_guest);

Test(gpu_direct, signals_are_counted_by_the_card_or_after_a_flush_by_the_host) {
  for (counting how = 0; how < COUNTINGS; how++) RUN_APART(gpu_direct, 2, how);
}

/* Rank 1 may have no port, and then takes TCP. */
static void network_window(rank *r) {
  if (r->argument && r->index == 1) setenv("WEFT_RDMA_DEVICES", "^rxe", 1);
  join_apart(r);
  hidden_control = &r->comm->members[r->index].mapping->region;
  hidden_size = r->argument ? 0 : 17 << 12;
  rig g = rig_up(r, 64);
  OK(weft_window_alloc_network(r->comm, 17 << 12, &g.window));
  EXPECT(weft_window_in_host_memory(g.window) == r->argument);
  g.channel = make_channel(g.window, 1 - r->index);
  EXPECT(!r->comm->ports->by_number[g.channel.port]->conn->staged && !trade(&g, 3, JOINED));
  meet(r);
}

Test(gpu_direct, a_window_for_the_network_is_on_the_device_only_if_every_rank_has_it) {
  for (long lacking = 0; lacking < 2; lacking++) RUN_APART(network_window, 2, lacking);
}
