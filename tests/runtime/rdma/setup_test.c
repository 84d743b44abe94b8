/* Finding ports and addresses on a real kernel, and what is left afterwards. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/transport/rdma/describe.h"
#include "runtime/transport/rdma/discover.h"
#include "tests/runtime/rdma/ends.h"

/* A second cable, whose ends rxe2 and rxe3 have only link-local addresses. */
static void add_cable(void) {
  expect_guest();
  change_network(
      "ip link add w2 up type veth peer name w3 && ip link set w3 up && "
      "rdma link add rxe2 type rxe netdev w2 && rdma link add rxe3 type rxe netdev w3");
}

static void remove_cable(void) {
  close_ends();
  change_network("rdma link delete rxe2 && rdma link delete rxe3 && ip link delete w2");
}

/* The kernel fills the table in the background. */
static void await_port(int index, const char *device) {
  for (int tries = 0; open_end(index, device) != WEFT_OK; tries++, sleep_ms(100))
    cr_assert_lt(tries, 300, "%s", weft_last_error());
  furnish(&ends[index], 64, false);
}

TestSuite(wrong_local_address, .init = add_cable, .fini = remove_cable);

Test(wrong_local_address, a_link_local_gid_gives_way_to_a_routable_ipv6_one) {
  expect_error(open_end(0, "^rxe0,rxe1"), WEFT_UNSUPPORTED, "rxe2:1 has only the link-local address fe80::");
  expect_error(WEFT_OK, WEFT_OK, "WEFT_RDMA_GID_INDEX=0");
  change_network("ip address add fd77::2/64 dev w2 nodad && ip address add fd77::3/64 dev w3 nodad");
  await_port(0, "rxe2");
  await_port(1, "rxe2");
  weft_gid_text chosen = weft_gid_format(&nic_of(&ends[0])->gid.address);
  cr_assert_str_eq(chosen.text, "fd77::2");
  SUCCEEDS(join_ends());
  expect_delivery(&ends[0], &ends[1]);
}

Test(wrong_local_address, an_address_that_leads_nowhere_is_named_with_its_setting) {
  setenv("WEFT_RDMA_ACK_TIMEOUT", "12", 1);
  change_network("ip address add 10.78.0.2/24 dev w2");
  await_port(0, "rxe2");
  await_port(1, "rxe1");
  weft_status status = join_ends();
  if (status == WEFT_OK) {
    queue_count(&ends[0], WEFT_VERB_SIGNAL, 0, 1);
    status = await_error(&ends[0]);
  }
  cr_assert_neq(status, WEFT_OK);
  static const char *const words[] = {"10.78.0.2", "10.77.0.2", "WEFT_RDMA_GID_INDEX"};
  for (int i = 0; i < 3; i++) expect_error(status, status, words[i]);
}

Test(wrong_local_address, a_port_that_is_down_is_listed_but_not_chosen) {
  change_network("ip address add 10.78.0.2/24 dev w2 && ip link set w2 down");
  weft_rdma_port *ports;
  int count;
  SUCCEEDS(weft_rdma_discover(&ports, &count));
  cr_assert(count == 4 && !strcmp(ports[2].device, "rxe2") && !ports[2].active);
  cr_assert(ports[0].active && ports[0].ethernet && ports[0].reliable && ports[0].atomics && ports[0].gbps > 0);
  cr_assert(ports[0].gid_count == 2 && ports[0].gids[1].over_ip);
  free(ports);
  expect_error(open_end(0, "rxe2"), WEFT_INVALID, "rxe2:1 is not active");
  SUCCEEDS(open_end(0, "rxe2,rxe1:1"));
  cr_assert_str_eq(nic_of(&ends[0])->name, "rxe1:1");
}

Test(wrong_local_address, the_doctor_is_told_of_every_port_and_of_the_choice) {
  change_network("ip link set w2 down");
  weft_rdma_description refused = {0}, chosen = {0};
  setenv("WEFT_RDMA_DEVICES", "rxe2", 1);
  expect_error(weft_rdma_describe(0, 0, &refused), WEFT_INVALID, "rxe2:1 is not active");
  cr_assert(refused.port_count == 4 && strstr(refused.ports, "rxe1:1 active, Ethernet") &&
                strstr(refused.ports, "rxe2:1 down"),
            "%s", refused.ports);
  setenv("WEFT_RDMA_DEVICES", "rxe1", 1);
  SUCCEEDS(weft_rdma_describe(0, 0, &chosen));
  cr_assert(strstr(chosen.choice, "rxe1:1 with GID 1 (10.77.0.2)"), "%s", chosen.choice);
}

TestSuite(setup, .init = expect_guest, .fini = close_ends);

static int (*real_query_device)(struct ibv_context *, struct ibv_device_attr *);

static int hide_atomics(struct ibv_context *context, struct ibv_device_attr *abilities) {
  int code = real_query_device(context, abilities);
  abilities->atomic_cap = IBV_ATOMIC_NONE;
  return code;
}

Test(setup, a_card_without_atomics_signals_by_immediates) {
  SUCCEEDS(weft_verbs_load());
  real_query_device = weft_verbs.ibv_query_device;
  weft_verbs.ibv_query_device = hide_atomics;
  open_both("auto", 64, false);
  expect_delivery(&ends[0], &ends[1]);
  cr_assert(ends[1].forwarded == 1 && !ends[1].endpoint.adds);
}

Test(setup, settings_reach_the_queue_pair) {
  setenv("WEFT_RDMA_QUEUE_PAIRS", "7", 1);
  setenv("WEFT_RDMA_GID_INDEX", "1", 1);
  setenv("WEFT_RDMA_TRAFFIC_CLASS", "104", 1);
  setenv("WEFT_RDMA_ACK_TIMEOUT", "21", 1);
  setenv("WEFT_RDMA_RETRIES", "3", 1);
  open_both("auto", 64, false);
  expect_delivery(&ends[0], &ends[1]);
  __typeof__(&ibv_query_qp) query;
  *(void **)&query = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_query_qp");
  const weft_rdma_qp *pair = ends[0].connection.state;
  struct ibv_qp_attr set;
  struct ibv_qp_init_attr kind;
  cr_assert_eq(query(pair->qp, &set, IBV_QP_AV | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT, &kind), 0);
  cr_assert_eq(set.retry_cnt, 3);
  cr_assert(set.timeout == 21 && set.ah_attr.grh.traffic_class == 104 && set.ah_attr.grh.sgid_index == 1);
  cr_assert_eq(ends[0].endpoint.connections, 7);
}

static int (*real_modify_qp)(struct ibv_qp *, struct ibv_qp_attr *, int);
static int partition_asked_for;

/* Soft-RoCE has one partition key. */
static int note_partition(struct ibv_qp *qp, struct ibv_qp_attr *change, int mask) {
  if (mask & IBV_QP_PKEY_INDEX) partition_asked_for = change->pkey_index, change->pkey_index = 0;
  return real_modify_qp(qp, change, mask);
}

Test(setup, the_partition_key_reaches_the_queue_pair) {
  setenv("WEFT_RDMA_PKEY_INDEX", "2", 1);
  SUCCEEDS(weft_verbs_load());
  real_modify_qp = weft_verbs.ibv_modify_qp;
  weft_verbs.ibv_modify_qp = note_partition;
  open_both("auto", 64, false);
  cr_assert_eq(partition_asked_for, 2);
}

static const char *gpu_address = "";

// NOLINTNEXTLINE(bugprone-reserved-identifier)
weft_status __wrap_weft_gpu_pci_address(int device, char address[WEFT_PCI_ADDRESS_BYTES]) {
  return (void)device, snprintf(address, WEFT_PCI_ADDRESS_BYTES, "%s", gpu_address), WEFT_OK;
}

/* The guest's host bridge has one function, and the device after it has several. */
Test(setup, a_partition_of_a_gpu_is_where_the_whole_is) {
  static const char *const cases[][2] = {{"0000:00:00.5", "pci0000:00/0000:00:00.0"},
                                         {"0000:00:01.1", "pci0000:00/0000:00:01.1"}};
  for (int i = 0; i < 2; i++) {
    weft_rdma_gpu gpu;
    gpu_address = cases[i][0];
    SUCCEEDS(weft_rdma_discover_gpu(0, &gpu));
    cr_assert_str_eq(gpu.location.path, cases[i][1]);
  }
}

static void read_usage(char *text, size_t capacity) {
  cr_assert_eq(shell(text, capacity, "ls /proc/%1$d/fd | wc -l; grep VmPin /proc/%1$d/status; rdma resource", getpid()),
               0);
}

Test(setup, closing_gives_everything_back) {
  char before[1024], during[1024], after[1024];
  setenv("WEFT_RDMA_FLUSH", "1", 1);
  read_usage(before, sizeof before);
  open_both("auto", 1 << 20, true);
  expect_delivery(&ends[0], &ends[1]);
  read_usage(during, sizeof during);
  close_ends();
  read_usage(after, sizeof after);
  cr_assert_str_neq(during, before);
  cr_assert_str_eq(after, before);
}
