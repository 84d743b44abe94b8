/* The ways to join a job, who is kept out, and which address is used. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/address.h"
#include "runtime/bootstrap/socket.h"
#include "tests/harness/ranks.h"
#include "tests/runtime/strays.h"

static void join_and_gather(const rank *r, const weft_options *options) {
  weft_bootstrap *b;
  int all[MOST_TEST_RANKS];
  OK(weft_bootstrap_create(options, &b));
  OK(weft_bootstrap_allgather(b, &r->index, all, sizeof *all));
  for (int i = 0; i < r->count; i++) EXPECT(all[i] == i);
  weft_bootstrap_destroy(b);
}

static void by_id(rank *r) {
  weft_id *id = (weft_id *)r->board->notes[0];
  if (r->index == r->count - 1) OK(weft_id_create(NULL, id));
  meet(r);
  weft_options options = {sizeof options, r->index, r->count, id};
  join_and_gather(r, &options);
  meet(r);
  FAILS(weft_bootstrap_create(&options, &(weft_bootstrap *){NULL}), WEFT_PEER_LOST, "an id serves one rendezvous");
}

Test(joining, by_an_id_that_any_rank_made) {
  RUN(by_id, 1, .bare = true);
  RUN(by_id, 4, .bare = true, .processes = true);
}

static void by_address(rank *r) {
  char address[64];
  const char *port = strchr(r->options.address, ':');
  static const char *const hosts[] = {"127.0.0.1", "lo:127.0.0.1", "localhost", "lo:localhost"};
  for (int i = 0; i < 4; i++) { /* one rendezvous after another on the same port, and rank 0 is not the first */
    snprintf(address, sizeof address, "%s%s", hosts[i], port);
    if (r->index == 0) sleep_ms(30 * (i % 2));
    join_and_gather(r, &(weft_options){sizeof(weft_options), r->index, r->count, .address = address});
  }
}

Test(joining, by_an_address_again_and_again) { RUN(by_address, 3, .bare = true); }

static int gather_on_the_board(void *context, const void *mine, void *all, size_t bytes) {
  rank *r = context;
  memcpy(r->board->notes[r->index], mine, bytes);
  meet(r);
  for (int i = 0; i < r->count; i++) memcpy((char *)all + i * bytes, r->board->notes[i], bytes);
  meet(r);
  return 0;
}

static void by_callback(rank *r) {
  weft_options options = {sizeof options, r->index, r->count, .allgather = gather_on_the_board, .context = r};
  join_and_gather(r, &options);
  options.interface = r->index == 1 ? "=nothing" : NULL;
  FAILS(weft_bootstrap_create(&options, &(weft_bootstrap *){NULL}), r->index == 1 ? WEFT_INVALID : WEFT_PEER_LOST,
        r->index == 1 ? "WEFT_SOCKET_IFNAME" : "rank 1 could not open a socket");
}

Test(joining, by_the_users_allgather) { RUN(by_callback, 3, .bare = true, .processes = true); }

static void set_number(const char *name, long number) {
  char text[24];
  snprintf(text, sizeof text, "%ld", number);
  setenv(name, text, 1);
}

static void as_a_launcher_would(rank *r) {
  static const char *const names[][5] = {
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "TORCHELASTIC_RUN_ID"},
      {"RANK", "WORLD_SIZE", "LOCAL_RANK", "UNUSED", "MASTER_PORT"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_NUM_NODES", "SLURM_JOB_ID"},
      {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "SLURM_JOB_ID"},
      {"PMI_RANK", "PMI_SIZE", "SLURM_LOCALID", "SLURM_STEP_NUM_NODES", "SLURM_JOB_ID"}};
  long values[] = {r->index, r->count, r->index % 2, r->count, getppid()};
  for (int i = 0; i < 5; i++) set_number(names[r->argument][i], values[i]);
  if (r->argument == 1) setenv("MASTER_ADDR", "localhost", 1);
  setenv("SLURM_STEP_NODELIST", "127.0.0.[1-3,7],other", 1);
  weft_placement place;
  OK(weft_placement_get(&place));
  EXPECT(place.rank == r->index && place.ranks == r->count && place.local_rank == r->index % 2);
  join_and_gather(r, NULL);
}

Test(joining, by_the_environment_of_torchrun_srun_or_mpich) {
  for (long launcher = 0; launcher < 5; launcher++)
    RUN(as_a_launcher_would, 3, launcher, .bare = true, .processes = true);
}

static void alone(rank *r) { join_and_gather(r, NULL); }

Test(joining, with_no_launcher_as_the_only_rank) { RUN(alone, 1, .bare = true); }

static weft_status create(weft_options options) {
  weft_bootstrap *b = NULL;
  options.size = sizeof options;
  weft_status status = weft_bootstrap_create(&options, &b);
  EXPECT((status == WEFT_OK) == (b != NULL));
  weft_bootstrap_destroy(b);
  return status;
}

static weft_status create_with(const char *name, const char *value) {
  setenv(name, value, 1);
  weft_status status = create((weft_options){0});
  unsetenv(name);
  return status;
}

static void bad_input(rank *r) {
  (void)r;
  static const char *const addresses[] = {
      "",       "host", ":1",    "127.0.0.1:", "127.0.0.1:0", "127.0.0.1:65536", "127.0.0.1:1x",
      "::1:80", "[::1", "[::1]", "[]:80",      "lo::80",      "lo[::1]:80"};
  for (size_t i = 0; i < sizeof addresses / sizeof *addresses; i++)
    FAILS(create((weft_options){.ranks = 2, .address = addresses[i]}), WEFT_INVALID, "is not an address");
  FAILS(create((weft_options){.rank = 2, .ranks = 2}), WEFT_INVALID, "no rank 2 of 2");
  FAILS(create((weft_options){.rank = -1, .ranks = 2}), WEFT_INVALID, "no rank -1");
  FAILS(create((weft_options){.ranks = 2}), WEFT_INVALID, "WEFT_ADDRESS");
  FAILS(create((weft_options){.ranks = 2, .id = &(weft_id){{0}}}), WEFT_INVALID, "weft_id_create");
  FAILS(create((weft_options){.id = &(weft_id){{0}}, .address = "x:1"}), WEFT_INVALID, "only one");
  FAILS(create((weft_options){.timeout_ms = -2}), WEFT_INVALID, "timeout_ms");
  FAILS(create_with("WEFT_TIMEOUT_MS", "10s"), WEFT_INVALID, "WEFT_TIMEOUT_MS is \"10s\"");
  FAILS(create_with("WEFT_TIMEOUT_MS", "99999999999999999999"), WEFT_INVALID, "whole number");
  FAILS(create_with("WEFT_RANK", "1"), WEFT_INVALID, "WEFT_RANKS");
  char secret[200] = "";
  FAILS(create_with("WEFT_SECRET", memset(secret, 's', sizeof secret - 1)), WEFT_INVALID, "up to 96 bytes");

  /* Option structs of other versions. */
  weft_bootstrap *b;
  struct {
    weft_options known;
    int64_t newer;
  } options = {{0}};
  FAILS(weft_bootstrap_create(&options.known, &b), WEFT_INVALID, "sizeof");
  options.known.size = sizeof options;
  options.newer = 1;
  FAILS(weft_bootstrap_create(&options.known, &b), WEFT_UNSUPPORTED, "newer weft");
  options.known = (weft_options){offsetof(weft_options, id), .timeout_ms = -99};
  OK(weft_bootstrap_create(&options.known, &b));
  weft_bootstrap_destroy(b);
}

Test(joining, bad_options_and_settings_are_refused) { RUN(bad_input, 1, .bare = true); }

static void incomplete(rank *r) {
  if (r->argument == 0) {
    r->options.ranks = 7;
    r->options.rank *= 2;
    FAILS(create(r->options), WEFT_TIMEOUT, "ranks 1, 3, 5-6 of 7 did not join at @weft-");
  } else if (r->argument == 1) {
    r->options.rank++, r->options.ranks++;
    FAILS(create(r->options), WEFT_TIMEOUT, "rank 0 did not open the rendezvous");
  } else {
    if (r->index == 1 && r->argument == 2) r->options.ranks = 5;
    else r->options.ranks = 4;
    if (r->index == 2) r->options.rank = 1;
    if (r->index > 0) sleep_ms(500); /* so that rank 0 is there to be told */
    FAILS(create(r->options), WEFT_INVALID, r->argument == 2 ? "expects" : "two processes joined as rank 1");
  }
}

Test(deadlines, a_rendezvous_names_who_is_missing_or_wrong) {
  for (long how = 0; how < 4; how++)
    RUN(incomplete, how == 2 ? 2 : 3, how, .bare = true, .settings = {"WEFT_TIMEOUT_MS=2500"});
}

static void outsider_first(rank *r) {
  if (r->index == 1) {
    weft_options outsider = r->options;
    outsider.secret = "a guess";
    FAILS(create(outsider), WEFT_INVALID, "another secret");
  }
  join_and_gather(r, &r->options);
}

Test(joining, takes_the_secret) { RUN(outsider_first, 2, .bare = true); }

/* With no deadline, a rank that waited for a silent caller would hang. */
static void among_strays(rank *r) {
  weft_id *id = (weft_id *)r->board->notes[0];
  if (r->index == 0) OK(weft_id_create(NULL, id));
  meet(r);
  r->options = (weft_options){sizeof r->options, r->index, r->count, id};
  if (r->index == 1)
    while (pester_own_ports() < 2) sleep_ms(100); /* rank 0's own port, and that of the rendezvous */
  weft_bootstrap *b;
  int all[2];
  OK(weft_bootstrap_create(&r->options, &b));
  meet(r);
  if (r->index == 1) EXPECT(pester_own_ports() == 2);
  meet(r);
  sleep_ms(100);
  OK(weft_bootstrap_allgather(b, &r->index, all, sizeof *all));
  EXPECT(all[0] == 0 && all[1] == 1);
  weft_bootstrap_destroy(b);
}

Test(stray_connections, are_ignored_during_and_after_set_up) {
  RUN(among_strays, 2, .bare = true, .settings = {"WEFT_TIMEOUT_MS=0"});
}

/* Runs the ranks in a network namespace of their own, which `script` has furnished. */
static void run_in_network(void (*body)(rank *), const char *script) {
  char command[1024], output[512];
  const char *prelude =
      "PATH=$PATH:/usr/sbin:/sbin; set -e; ip link set lo up; "
      "pair() { ip link add name $1 type veth peer name p$1; ip link set dev $1 up; ip link set dev p$1 up; }; ";
  if (shell(output, sizeof output, "unshare --map-root-user --net sh -c '%s pair a; ip addr add fd00::1/64 dev a'",
            prelude))
    lacks_tool("iproute2, IPv6, and leave to make a network namespace");
  snprintf(command, sizeof command, "%s%s; exec \"$@\"", prelude, script);
  RUN(body, 2, .bare = true, .settings = {"WEFT_SOCKET_IFNAME=", "WEFT_TIMEOUT_MS=2000"},
      .wrapper = {"unshare", "--map-root-user", "--net", "sh", "-c", command, "sh"});
}

static void expect_choice(const char *interfaces, const char *wanted) {
  weft_address address;
  OK(weft_address_choose(interfaces, &address));
  EXPECT_THAT(!strcmp(weft_address_format(&address).text, wanted), "\"%s\" led to %s, not %s", interfaces,
              weft_address_format(&address).text, wanted);
}

static void among_interfaces(rank *r) {
  expect_choice("", "192.0.2.9:0");
  expect_choice("none,dock", "198.51.100.1:0");
  expect_choice("^eth,dock", "127.0.0.1:0");
  FAILS(weft_address_choose("=eth", &(weft_address){0}), WEFT_INVALID, "WEFT_SOCKET_IFNAME");
  FAILS(weft_address_choose("usb0", &(weft_address){0}), WEFT_INVALID, "link-local");
  by_id(r);
  r->options.rank = 1;
  r->options.address = "[fd00::7]:29400"; /* nothing routes there */
  FAILS(create(r->options), WEFT_TIMEOUT, "[fd00::7]:29400");
  EXPECT(strstr(weft_last_error(), "WEFT_SOCKET_IFNAME"));
}

Test(wrong_local_address, the_interface_that_routes_is_chosen) {
  run_in_network(
      among_interfaces,
      "pair docker0; ip addr add 198.51.100.1/24 dev docker0; pair usb0; ip addr add 169.254.0.2/16 dev usb0; "
      "pair eth0; ip addr add 192.0.2.9/24 dev eth0; ip route add default dev eth0");
}

static void over_ipv6(rank *r) {
  expect_choice("", "[fd00::9]:0");
  by_id(r);
  static const char *const addresses[] = {"[fd00::9]:29400", "eth0:[fd00::9]:29400", "[::1]:29400"};
  for (int i = 0; i < 3; i++) {
    r->options.address = addresses[i];
    join_and_gather(r, &r->options);
  }
}

Test(wrong_local_address, ipv6_alone_is_enough) {
  run_in_network(over_ipv6,
                 "ip addr del 127.0.0.1/8 dev lo; pair other; ip addr add fd01::1/64 dev other nodad; pair eth0; "
                 "ip addr add fd00::9/64 dev eth0 nodad; ip -6 route add default dev eth0");
}
