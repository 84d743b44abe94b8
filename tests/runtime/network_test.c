/* Choosing a network, and peers that die, stop, are cut off, fork or send nonsense in the middle of a transfer. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/proxy/state.h"
#include "runtime/transport/tcp/tcp.h"
#include "tests/runtime/rig.h"
#include "tests/runtime/strays.h"
#include "tests/runtime/windows.h"

static void join_from_own_host(rank *r) {
  setenv("WEFT_HOST_ID", r->index % 2 ? "odd" : "even", 1);
  join_on_a_device(r);
}

static void swap_rounds(const rig *g, uint32_t rounds) {
  EXPECT(!run(g, &exchange, 1, &(exchange_args){g->channel, g->found, BLOCK, rounds, 4096, 8, JOINED}));
}

/* One call makes two channels to each rank: memory channels within the domain, and ports to the other. */
static void mixed(rank *r) {
  enum { RANKS = 4 };
  if (r->index == 0) setenv("WEFT_NETWORK", "TCP", 1);
  join_from_own_host(r);
  rig g = rig_up(r, 1 << 16);
  weft_channel channels[2 * RANKS];
  OK(weft_channels_create(g.window, 2 * RANKS, (int[]){0, 1, 2, 3, 3, 2, 1, 0}, channels));
  for (int i = 0; i < 2 * RANKS; i++) {
    int peer = r->index ^ i % RANKS;
    g.channel = channels[i < RANKS ? peer : 2 * RANKS - 1 - peer];
    EXPECT(g.channel.peer == peer && !g.channel.remote == (peer % 2 != r->index % 2));
    EXPECT(g.channel.remote || (peer && r->index) || g.channel.transport == WEFT_TRANSPORT_TCP);
    EXPECT(!PERFORM(&g, THREAD, FLUSH)); /* ThreadSanitizer sees no order that goes by way of another process */
    meet(r);
    swap_rounds(&g, 2);
  }
  meet(r);
}

Test(network, is_chosen_between_domains_and_memory_within) {
  RUN(mixed, 4, .processes = true, .bare = true, .settings = {"WEFT_TCP_CONNECTIONS=2"});
}

/* By TCP only the CPU target's device memory is in reach, unless one rank is told to stage it. */
static void network_window(rank *r) {
  if (r->argument && r->index == 1) setenv("WEFT_STAGE", "1", 1);
  rig g = rig_up(r, 64);
  FAILS(weft_window_alloc_network(r->comm, r->index ? 0 : 8, &g.window), WEFT_INVALID, "rank 1: cannot allocate 0");
  OK(weft_window_alloc_network(r->comm, 1 << 16, &g.window));
  EXPECT(weft_window_in_host_memory(g.window) == (r->argument || !on_cpu()));
  EXPECT(word_at(r, (char *)weft_window_local(g.window) + (1 << 16) - 8) == 0);
  g.channel = make_channel(g.window, 1 - r->index);
  EXPECT(!r->comm->ports->by_number[g.channel.port]->conn->staged);
  swap_rounds(&g, 2);
  meet(r);
}

Test(network, a_window_for_it_is_never_staged_and_lies_alike_on_all_ranks) {
  RUN(network_window, 2, .domains = "01", .settings = {"WEFT_NETWORK=tcp"});
  RUN(network_window, 2, 1, .domains = "01", .processes = true, .settings = {"WEFT_NETWORK=tcp"});
}

static void lopsided(rank *r) {
  if (r->index == 1) setenv("WEFT_STAGE", "1", 1);
  rig g = rig_up(r, (1 << 16) + 8);
  swap_rounds(&g, 4);
  EXPECT(!run(&g, &exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, 4, 4096, 8, BY_GET}));

  /* An adapter's adds and its host's would lose each other's, so the word's owner alone decides which it gets. */
  const weft_conn *conn = r->comm->ports->conns;
  bool direct = r->comm->ports->windows->direct, directs[2];
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(r->comm), &direct, directs, sizeof direct));
  uint64_t bounced = conn->bounce.taken;
  PERFORM(&g, THREAD, ADD, 1 << 16, -5);
  EXPECT(!PERFORM(&g, THREAD, FLUSH));
  EXPECT(conn->bounce.taken - bounced == !(directs[1 - r->index] && conn->connection.endpoint->adds));
  PERFORM(&g, THREAD, SIGNAL);
  EXPECT(!PERFORM(&g, THREAD, WAIT) && word_at(r, g.memory + (1 << 16)) == (uint64_t)-5);
}

Test(network, only_one_end_may_need_staging) { RUN_EACH_NETWORK(lopsided, 2, .processes = true); }

static void sharing_connections(rank *r) {
  rig g = rig_up(r, 1 << 16);
  weft_channel channels[4] = {g.channel};
  const weft_conn *conns[4];
  for (int i = 1; i < 4; i++) channels[i] = make_channel(g.window, 1 - r->index);
  for (int i = 0; i < 4; i++) {
    g.channel = channels[i];
    swap_rounds(&g, 1);
    conns[i] = r->comm->ports->by_number[g.channel.port]->conn;
  }
  EXPECT(conns[0] != conns[1] && conns[2] != conns[3] && !r->comm->ports->conns->next->next);
}

Test(network, channels_take_a_peers_connections_in_turn) {
  RUN_EACH_NETWORK(sharing_connections, 2, .settings = {"WEFT_TCP_CONNECTIONS=2", "WEFT_RDMA_QUEUE_PAIRS=2"});
}

static void disagreement(rank *r) {
  join_from_own_host(r);
  weft_window *window = make_window(r, 64);
  weft_channel channel = {.peer = -7};
  int peer = r->index ^ 2, far = r->index ^ 1;
  weft_channel_options options = {sizeof options, WEFT_TRANSPORTS};
  FAILS(weft_channels_create_with(window, 1, &peer, &options, &channel), WEFT_INVALID, "no transport 5");
  FAILS(weft_transport_find("tc", &options.transport), WEFT_INVALID, "no transport \"tc\"");
  EXPECT(options.transport == WEFT_TRANSPORTS);
  OK(weft_transport_find("Copy", &options.transport));
  FAILS(weft_channels_create_with(window, 1, &far, &options, &channel), WEFT_UNSUPPORTED, "within a domain");
  setenv("WEFT_NETWORK", "copy", 1);
  FAILS(weft_channels_create(window, 1, &far, &channel), WEFT_INVALID, "auto, tcp or rdma");
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(r->comm)));
  meet(r);
  if (r->index == 0) options.transport = WEFT_TRANSPORT_TCP;
  if (r->index % 2 == 0)
    FAILS(weft_channels_create_with(window, 1, &peer, &options, &channel), WEFT_MISMATCH, "by tcp");
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "cannot make its port channels");
  EXPECT(channel.peer == -7);
}

Test(network, bad_and_differing_choices_are_refused) { RUN(disagreement, 4, .processes = true, .bare = true); }

static void start_endless_transfer(const rig *g) {
  launch(g, &exchange, 1, &(exchange_args){g->channel, g->found, BLOCK, UINT32_MAX, 1 << 17, 1 << 17, JOINED});
}

static void expect_loss(const rig *g, bool transferring, const char *words) {
  if (transferring) EXPECT(finish(g) == (uint64_t)g->threads);
  FAILS(await_failure(g->r->comm), WEFT_PEER_LOST, words);
}

/* Ranks 0 and 1 are in the middle of a transfer. Rank 2 only looks on. With a closed socket there is no heartbeat or
 * deadline to fall back on. */
static void losing_a_peer(rank *r) {
  join_from_own_host(r);
  rig g = rig_up(r, 2 << 20);
  if (r->index < 2) g.channel = make_channel(g.window, 1 - r->index);
  if (r->index < 2) swap_rounds(&g, 1), start_endless_transfer(&g);
  meet(r);
  if (r->index == 1) sleep_ms(50), raise((int)r->argument);
  expect_loss(&g, r->index == 0, "rank 1");
  if (++r->board->flag == 2 && r->argument == SIGSTOP) kill(r->board->pids[1], SIGKILL);
}

Test(lost_peers, one_that_is_killed_is_named_on_every_survivor) {
  RUN_EACH_NETWORK(losing_a_peer, 3, SIGKILL, .processes = true, .bare = true, .killed = 1 << 1,
                   .settings = {"WEFT_HEARTBEAT_MS=0", "WEFT_TIMEOUT_MS=0"});
}

Test(lost_peers, one_that_is_stopped_is_named_on_every_survivor) {
  RUN_EACH_NETWORK(losing_a_peer, 3, SIGSTOP, .processes = true, .bare = true, .killed = 1 << 1,
                   .settings = {is_small() ? "WEFT_HEARTBEAT_MS=4000" : "WEFT_HEARTBEAT_MS=2000", "WEFT_TIMEOUT_MS=0"});
}

static void configure(const char *format, int number) {
  char command[256], output[512];
  snprintf(command, sizeof command, format, number);
  EXPECT_THAT(shell(output, sizeof output, "PATH=$PATH:/usr/sbin:/sbin; %s", command) == 0, "%s", output);
}

/* A network namespace belongs to a thread, so each of these ranks has its own, with a cable between them. */
static void cut_cable(rank *r) {
  EXPECT(unshare(CLONE_NEWNET) == 0);
  r->board->pids[r->index] = gettid();
  meet(r);
  if (r->index == 0) configure("ip link add cable type veth peer name cable netns %d", r->board->pids[1]);
  meet(r);
  configure("ip link set lo up && ip addr add 192.0.2.%d/24 dev cable && ip link set cable up", 1 + r->index);
  meet(r);
  r->options.address = "cable:192.0.2.1:29400";
  join_on_a_device(r);
  rig g = rig_up(r, 2 << 20);
  swap_rounds(&g, 4);
  start_endless_transfer(&g);
  meet(r);
  if (r->index == 1) configure("ip link set cable down", 0);
  expect_loss(&g, true, r->index ? "rank 0 (192.0.2.1:" : "rank 1 (192.0.2.2:");
}

Test(lost_peers, one_that_is_cut_off_is_named) {
  char output[512];
  if (shell(output, sizeof output, "PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user --net ip link add type veth"))
    lacks_tool("iproute2, and leave to make a network namespace");
  RUN(cut_cable, 2, .bare = true, .settings = {"WEFT_TEST_WAY=tcp", "WEFT_HEARTBEAT_MS=2000", "WEFT_SOCKET_IFNAME="},
      .wrapper = {"unshare", "--map-root-user", "--net"});
}

/* The data connection alone breaks, while the bootstrap's stays. */
static void broken_socket(rank *r) {
  rig g = rig_up(r, 2 << 20);
  swap_rounds(&g, 1);
  start_endless_transfer(&g);
  meet(r);
  if (r->index == 1) shutdown(((weft_tcp_link *)r->comm->ports->conns->connection.state)->sender.fd, SHUT_RDWR);
  expect_loss(&g, true, "lost its TCP connection to rank");
}

Test(lost_peers, a_connection_that_breaks_is_named) { RUN(broken_socket, 2, .settings = {"WEFT_TEST_WAY=tcp"}); }

static void fork_then_die(rank *r) {
  join_from_own_host(r);
  rig g = rig_up(r, 2 << 20);
  swap_rounds(&g, 2);
  if (r->index == 1) {
    weft_port *port;
    int status;
    pid_t reader = fork();
    if (!reader) exit(weft_port_of(r->comm, &g.channel, &port) == WEFT_INVALID ? 0 : 1);
    EXPECT(waitpid(reader, &status, 0) == reader && status == 0);
    if (!fork()) await_flag(r, 1), _exit(0);
  }
  swap_rounds(&g, 2);
  meet(r);
  if (r->index == 1) raise(SIGKILL);
  start_endless_transfer(&g);
  expect_loss(&g, true, "rank 1");
  r->board->flag = 1;
}

Test(fork, children_neither_harm_a_port_nor_hide_its_death) {
  if (SANITIZED) cr_skip_test("sanitizers do not survive the fork of a process with threads");
  RUN_EACH_NETWORK(fork_then_die, 2, .processes = true, .bare = true, .killed = 1 << 1,
                   .settings = {"WEFT_HEARTBEAT_MS=0", "WEFT_TIMEOUT_MS=0"});
}

/* The link's --wrap puts this before weft_dial, so that the strays come ahead of the peer. */
static __thread int ports_pestered = -1;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_dial(const weft_address *remote, int *fd, weft_address *local);

weft_status __wrap_weft_dial(const weft_address *remote, int *fd, weft_address *local) {
  if (ports_pestered == 0) ports_pestered = pester_own_ports();
  return __real_weft_dial(remote, fd, local);
}
// NOLINTEND(bugprone-reserved-identifier)

static void among_strays(rank *r) {
  ports_pestered = 0;
  rig g = rig_up(r, 1 << 16);
  EXPECT(ports_pestered == 2); /* the bootstrap's, and the connection's */
  swap_rounds(&g, 2);
  EXPECT(pester_own_ports() == 1); /* the second has closed behind the peer */
  swap_rounds(&g, 2);
  meet(r);
}

Test(stray_connections, do_not_keep_a_peer_from_connecting) {
  RUN(among_strays, 2, .processes = true, .settings = {"WEFT_TEST_WAY=tcp", "WEFT_TIMEOUT_MS=0"});
}

/* Rank 1 is misinformed about its peer, so that its own checks pass. */
static void nonsense(rank *r) {
  rig g = rig_up(r, 4096);
  uint8_t host[4096];
  OK(weft_memset(g.memory, r->index + 1, sizeof host, r->stream));
  OK(weft_stream_synchronize(r->stream));
  meet(r);
  if (r->index == 1) {
    weft_port *port;
    OK(weft_port_of(r->comm, &g.channel, &port));
    weft_ports_lock(r->comm->ports);
    if (r->argument) port->their_number++;
    else port->remote_bytes++;
    weft_ports_unlock(r->comm->ports);
    OK(weft_port_put(port, !r->argument, 0, sizeof host));
  }
  FAILS(await_failure(r->comm), WEFT_INVALID, "rank 0 lost its TCP connection to rank 1: the peer sent");
  download(r, host, g.memory, sizeof host);
  for (size_t at = 0; at < sizeof host; at++) EXPECT(host[at] == r->index + 1);
}

Test(bad_messages, write_nothing_and_name_their_sender) {
  for (long wrong_window = 0; wrong_window < 2; wrong_window++) {
    RUN(nonsense, 2, wrong_window, .settings = {"WEFT_TEST_WAY=tcp:host"});
    RUN(nonsense, 2, wrong_window, .settings = {"WEFT_TEST_WAY=tcp", "WEFT_STAGE=1"});
  }
}
