/* NCCL's variables, files and configs. The drop-in is linked in, so that weft_setting shows what it makes of them. */
#include <stdio.h>
#include <unistd.h>

#include "bindings/nccl/settings.h"
#include "tests/nccl/fixture.h"

static void expect_setting(const char *name, const char *wanted) {
  const char *found = weft_setting(name) ?: "unset";
  EXPECT_THAT(!strcmp(found, wanted), "%s is %s, not %s", name, found, wanted);
}

static void translated(rank *r) {
  (void)r;
  static const char *const cases[][4] = {
      {"NCCL_IB_HCA", "=mlx5_0:1", "WEFT_RDMA_DEVICES", "=mlx5_0:1"},
      {"NCCL_IB_HCA", ",mlx5_0,,mlx5_1,", "WEFT_RDMA_DEVICES", "mlx5_0,mlx5_1"},
      {"NCCL_IB_GID_INDEX", "3", "WEFT_RDMA_GID_INDEX", "3"},
      {"NCCL_IB_GID_INDEX", "auto", "WEFT_RDMA_GID_INDEX", "unset"},
      {"NCCL_IB_TC", "106", "WEFT_RDMA_TRAFFIC_CLASS", "106"},
      {"NCCL_IB_TC", "0x6a # lossless", "WEFT_RDMA_TRAFFIC_CLASS", "106"},
      {"NCCL_IB_TC", "-1", "WEFT_RDMA_TRAFFIC_CLASS", "unset"},
      {"NCCL_IB_SL", "5", "WEFT_RDMA_SERVICE_LEVEL", "5"},
      {"NCCL_IB_TIMEOUT", "22", "WEFT_RDMA_ACK_TIMEOUT", "22"},
      {"NCCL_IB_TIMEOUT", "0", "WEFT_RDMA_ACK_TIMEOUT", "31"},
      {"NCCL_IB_TIMEOUT", "50", "WEFT_RDMA_ACK_TIMEOUT", "31"},
      {"NCCL_IB_RETRY_CNT", "13", "WEFT_RDMA_RETRIES", "5"},
      {"NCCL_IB_PKEY", "2", "WEFT_RDMA_PKEY_INDEX", "2"},
      {"NCCL_IB_QPS_PER_CONNECTION", "128", "WEFT_RDMA_QUEUE_PAIRS", "16"},
      {"NCCL_IB_PCI_RELAXED_ORDERING", "0", "WEFT_RDMA_RELAXED_ORDERING", "0"},
      {"NCCL_IB_PCI_RELAXED_ORDERING", "2", "WEFT_RDMA_RELAXED_ORDERING", "unset"},
      {"NCCL_IB_DATA_DIRECT", "0", "WEFT_RDMA_DATA_DIRECT", "0"},
      {"NCCL_NET_GDR_LEVEL", "LOC", "WEFT_RDMA_GPU_DIRECT", "0"},
      {"NCCL_NET_GDR_LEVEL", "PHB", "WEFT_RDMA_GPU_DIRECT", "unset"},
      {"NCCL_IB_DISABLE", "1", "WEFT_NETWORK", "tcp"},
      {"NCCL_IB_DISABLE", "00", "WEFT_NETWORK", "unset"},
      {"NCCL_IB_DISABLE", "false", "WEFT_NETWORK", "unset"},
      {"NCCL_NET", "socket", "WEFT_NETWORK", "tcp"},
      {"NCCL_NET", "IB", "WEFT_NETWORK", "rdma"},
      {"NCCL_NET", "AWS Libfabric", "WEFT_NETWORK", "unset"},
      {"NCCL_P2P_DISABLE", "1", "WEFT_PEER_ACCESS", "0"},
      {"NCCL_P2P_LEVEL", "0", "WEFT_PEER_ACCESS", "0"},
      {"NCCL_P2P_LEVEL", "NVL", "WEFT_PEER_ACCESS", "unset"},
      {"NCCL_NVLS_ENABLE", "0", "WEFT_MULTICAST", "0"},
      {"NCCL_GRAPH_REGISTER", "0", "WEFT_GRAPH_REGISTER", "0"},
      {"NCCL_DEBUG", "WARN", "WEFT_LOG", "warn"},
      {"NCCL_DEBUG", "VERSION", "WEFT_LOG", "unset"},
      {"WEFT_SCRATCH_BYTES", "2097152", "WEFT_NETWORK_PEERS", "256"},
      {"WEFT_SCRATCH_BYTES", "", "WEFT_NETWORK_PEERS", "8192"},
      {"WEFT_TIMEOUT_MS", "", "WEFT_TIMEOUT_MS", "0"},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    setenv(cases[i][0], cases[i][1], 1);
    expect_setting(cases[i][2], cases[i][3]);
    unsetenv(cases[i][0]);
  }
}

Test(settings, nccls_are_the_defaults_of_wefts) { RUN(translated, 1, .bare = true); }

/* Outside the drop-in, 128 peers share the default scratch. */
Test(settings, a_comm_of_up_to_512_ranks_has_no_less_scratch_for_each_peer) {
  enum { USUAL = 48 << 20 };
  for (int ranks = 2; ranks <= 512; ranks++)
    cr_assert((weft_nccl_scratch_bytes(ranks) ?: USUAL) / (ranks - 1) >= USUAL / 128, "%d ranks", ranks);
}

static void write_file(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  EXPECT(file && fputs(text, file) >= 0 && !fclose(file));
}

static void from_files(rank *r) {
  (void)r;
  char home[] = "/tmp/weft_home_XXXXXX", usual[64], named[64];
  EXPECT(mkdtemp(home));
  snprintf(usual, sizeof usual, "%s/.nccl.conf", home);
  snprintf(named, sizeof named, "%s/other.conf", home);
  write_file(usual, "#NCCL_IB_TC=1\nNCCL_IB_TCP=2\nNCCL_IB_TC=106\r\nNCCL_IB_TC=3\n\nNCCL_IB_HCA==mlx5_1");
  write_file(named, "NCCL_IB_TC=41\n");
  setenv("HOME", home, 1);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "106");
  expect_setting("WEFT_RDMA_DEVICES", "=mlx5_1");
  setenv("NCCL_CONF_FILE", named, 1);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "41");
  expect_setting("WEFT_RDMA_DEVICES", "unset");
  setenv("NCCL_IB_TC", "8", 1);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "8");
  setenv("WEFT_RDMA_TRAFFIC_CLASS", "9", 1);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "9");
  EXPECT(!remove(usual) && !remove(named) && !remove(home));
}

Test(settings, nccls_files_count_after_the_environment) { RUN(from_files, 1, .bare = true); }

static void from_the_config(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  char net[] = "Socket";
  config.trafficClass = 99, config.netName = net, config.nvlsHostMode = INT_MAX;
  ncclComm_t comm = join(r, &config), child; /* were RDMA looked for, the missing library would be an error */
  *net = '\0';
  DONE(ncclCommSplit, comm, 0, 0, &child, NULL);
  EXPECT(sum_over(r, child, 1) == 2);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "unset");
  weft_nccl_work_for(child, NULL);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "99");
  expect_setting("WEFT_RDMA_SERVICE_LEVEL", "3");
  expect_setting("WEFT_MULTICAST", "0");
  setenv("NCCL_IB_TC", "106", 1);
  expect_setting("WEFT_RDMA_TRAFFIC_CLASS", "106");
  weft_nccl_work_for(NULL, NULL);
  DONE(ncclCommDestroy, child);
  DONE(ncclCommDestroy, comm);
}

Test(settings, a_comms_config_counts_for_it_and_its_children) {
  RUN(from_the_config, 2, .bare = true, .processes = true, .domains = "01", .settings = {"WEFT_RDMA_LIBRARY=/nowhere"});
}

static void named_as_given(rank *r) {
  (void)r;
  ncclUniqueId id;
  setenv("NCCL_SOCKET_IFNAME", "=absent0", 1);
  setenv("WEFT_SOCKET_IFNAME", "=absent1", 1);
  REFUSED(ncclInvalidArgument, "WEFT_SOCKET_IFNAME", ncclGetUniqueId, &id);
  unsetenv("WEFT_SOCKET_IFNAME");
  REFUSED(ncclInvalidArgument, "NCCL_SOCKET_IFNAME", ncclGetUniqueId, &id);
  setenv("NCCL_IB_GID_INDEX", "999", 1);
  FAILS(weft_setting_number("WEFT_RDMA_GID_INDEX", 0, 255, &(int64_t){0}), WEFT_INVALID,
        "NCCL_IB_GID_INDEX is \"999\"");
}

Test(settings, an_error_names_the_variable_that_the_user_has_set) { RUN(named_as_given, 1, .bare = true); }

/* The argument says whether only rank 0 has the variable, and hands its id on. */
static void at_an_address(rank *r) {
  char *address = r->board->notes[1];
  if (r->index == 0) snprintf(address, sizeof *r->board->notes, "%s", free_address());
  meet(r);
  take_place(r);
  if (!r->argument || r->index == 0) setenv("NCCL_COMM_ID", address, 1);
  for (int round = 0; round < 2; round++) {
    ncclUniqueId id;
    ncclComm_t comm;
    if (r->argument) id = share_id(r);
    else DONE(ncclGetUniqueId, &id);
    if (r->index == 0) sleep_ms(50); /* so that the others are first, as a rule */
    DONE(ncclCommInitRank, &comm, r->count, id, r->index);
    EXPECT(sum_over(r, comm, r->index) == 3);
    DONE(ncclCommDestroy, comm);
  }
}

Test(settings, with_nccl_comm_id_each_rank_may_make_the_id) {
  RUN(at_an_address, 3, false, .bare = true, .processes = true);
}
Test(settings, with_nccl_comm_id_one_rank_may_make_the_id) {
  RUN(at_an_address, 3, true, .bare = true, .processes = true);
}

static void wrong_address(rank *r) {
  ncclUniqueId id;
  ncclComm_t comm;
  take_place(r);
  setenv("NCCL_COMM_ID", "127.0.0.1", 1);
  REFUSED(ncclInvalidArgument, "NCCL_COMM_ID is \"127.0.0.1\"", ncclGetUniqueId, &id);
  setenv("NCCL_COMM_ID", "0.0.0.0:4000", 1);
  DONE(ncclGetUniqueId, &id);
  REFUSED(ncclInvalidArgument, "with NCCL_COMM_ID=0.0.0.0:4000: ", ncclCommInitRank, &comm, 2, id, 0);
}

Test(settings, a_wrong_nccl_comm_id_is_named) { RUN(wrong_address, 1, .bare = true); }
