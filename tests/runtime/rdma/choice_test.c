/* The choice of port, address and mode, on machines that are only described. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "runtime/transport/rdma/discover.h"
#include "runtime/transport/rdma/qp.h"
#include "tests/harness/ranks.h"

#define SWITCH_A "pci0000:10/0000:10:01.0/0000:11:00.0/"
#define SWITCH_B "pci0000:10/0000:10:02.0/0000:21:00.0/"
#define OTHER_BRIDGE "pci0000:40/0000:40:01.0/"
#define OTHER_SOCKET "pci0000:80/0000:80:01.0/"

static weft_rdma_port ports[8];
static int count;
static weft_rdma_settings settings;
static weft_rdma_gpu gpu;
static weft_rdma_choice choice;

static void start(void) {
  cr_assert_eq(weft_rdma_settings_read(&settings), WEFT_OK);
  gpu = (weft_rdma_gpu){{.orders_writes = true}, {SWITCH_A "0000:12:00.0/0000:13:00.0", 0}};
}

static struct in6_addr parse(const char *text) {
  struct in6_addr address;
  cr_assert_eq(inet_pton(AF_INET6, text, &address), 1);
  return address;
}

static void add_gid(weft_rdma_port *port, int index, bool over_ip, const char *address) {
  port->gids[port->gid_count++] = (weft_rdma_gid){index, over_ip, parse(address)};
}

static weft_rdma_port *add_port(const char *device, const char *path, int numa_node) {
  weft_rdma_port *port = &ports[count++];
  *port = (weft_rdma_port){.number = 1, .active = true, .atomics = true, .reliable = true, .gbps = 400};
  snprintf(port->device, sizeof port->device, "%s", device);
  snprintf(port->location.path, sizeof port->location.path, "%s", path);
  port->location.numa_node = numa_node;
  add_gid(port, 0, false, "fe80::1");
  return port;
}

static weft_status choose(int r) { return weft_rdma_choose(ports, count, &gpu, r, &settings, &choice); }

static const char *chosen(int r) {
  cr_assert_eq(choose(r), WEFT_OK, "%s", weft_last_error());
  return ports[choice.port].device;
}

static void expect_error(weft_status got, weft_status wanted, const char *words) {
  cr_assert_eq(got, wanted, "%s", weft_status_name(got));
  cr_assert(strstr(weft_last_error(), words), "\"%s\" lacks \"%s\"", weft_last_error(), words);
}

TestSuite(port, .init = start);

static const char *as_from_nccl(const char *name) {
  return !strcmp(name, "WEFT_RDMA_DEVICES") ? "mlx5_1" : !strcmp(name, "WEFT_RDMA_GID_INDEX") ? "3" : NULL;
}

Test(port, one_that_only_nccls_variable_names_may_be_absent) {
  weft_setting_defaults(as_from_nccl);
  start();
  add_port("mlx5_0", "", 0);
  expect_error(choose(0), WEFT_UNSUPPORTED, "is left out");
  add_port("mlx5_1", "", 0);
  expect_error(choose(0), WEFT_INVALID, "has no GID");
}

Test(port, the_nearest_active_one_is_chosen) {
  add_port("other_socket", OTHER_SOCKET "0000:81:00.0", 1);
  add_port("same_node", OTHER_BRIDGE "0000:41:00.0", 0);
  add_port("same_bridge", SWITCH_B "0000:22:00.0/0000:23:00.0", 0);
  add_port("switch_below", SWITCH_A "0000:12:02.0/0000:15:00.0/0000:16:00.0/0000:17:00.0", 0);
  add_port("same_switch", SWITCH_A "0000:12:01.0/0000:14:00.0", 0)->gbps = 100;
  for (int nearest = count - 1; nearest >= 0; ports[nearest--].active = false)
    for (int r = 0; r < 2; r++) cr_assert_str_eq(chosen(r), ports[nearest].device);
  expect_error(choose(0), WEFT_UNSUPPORTED, "same_switch:1 is not active");
}

Test(port, ranks_share_out_the_fastest_of_equally_near_ones) {
  add_port("slow", "", -1)->gbps = 25;
  add_port("first", "", -1);
  weft_rdma_port *storage = add_port("storage", "", -1);
  storage->ethernet = true;
  add_gid(storage, 1, true, "::ffff:10.0.0.1");
  add_port("second", "", -1);
  for (int r = 0; r < 4; r++) cr_assert_str_eq(chosen(r), r % 2 ? "second" : "first");
}

Test(port, a_list_picks_by_prefix_name_and_number) {
  add_port("mlx5_1", "", -1);
  add_port("mlx5_1", "", -1)->number = 2;
  add_port("mlx5_10", "", -1);
  add_port("bnxt_re0", "", -1);
  static const struct {
    const char *list;
    unsigned picked;
  } cases[] = {{"mlx5", 0x7},     {"mlx5_1", 0x7},        {"=mlx5_1", 0x3},
               {"mlx5_1:1", 0x1}, {"mlx5_1:2,bnxt", 0xa}, {"^mlx5_1", 0x8},
               {"^=mlx5_1", 0xc}, {"^mlx5_1:2", 0xd},     {"=mlx5_10,bnxt_re0:1", 0xc}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    settings.devices = cases[i].list;
    unsigned picked = 0;
    for (int r = 0; r < count; r++) picked |= (chosen(r), 1U << choice.port);
    cr_assert_eq(picked, cases[i].picked, "%s picks %#x", cases[i].list, picked);
  }
}

Test(port, a_wrong_list_is_refused) {
  add_port("mlx5_0", "", -1);
  static const char *const lists[] = {"^", "mlx5_0,", "mlx5_0:", "mlx5_0:0", "mlx5_0:1x", "mlx5_0, mlx5_1", "a,^b"};
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++) {
    settings.devices = lists[i];
    expect_error(choose(0), WEFT_INVALID, "write it like");
  }
  settings.devices = "mlx4";
  expect_error(choose(0), WEFT_INVALID, "mlx5_0:1 is left out by WEFT_RDMA_DEVICES");
  settings.devices = "^mlx5";
  expect_error(choose(0), WEFT_UNSUPPORTED, "left out");
}

Test(port, a_machine_without_one_says_so) {
  expect_error(choose(0), WEFT_UNSUPPORTED, "/dev/infiniband");
  add_port("efa_0", "", -1)->reliable = false;
  expect_error(choose(0), WEFT_UNSUPPORTED, "neither InfiniBand nor RoCE");
}

Test(port, its_place_is_read_from_sysfs) {
  char top[256], output[256], folder[512];
  snprintf(top, sizeof top, "%s/sysfs.XXXXXX", weft_setting("TEST_TMPDIR") ?: "/tmp");
  cr_assert(mkdtemp(top));
  cr_assert_eq(
      shell(output, sizeof output, "cd %s && d=devices/%s && mkdir -p $d && echo 1 >$d/numa_node && ln -s $d device",
            top, OTHER_SOCKET "0000:81:00.0"),
      0);
  snprintf(folder, sizeof folder, "%s/device", top);
  weft_pci_location location = weft_pci_locate(folder), nowhere = weft_pci_locate(top);
  shell(output, sizeof output, "rm -r %s", top);
  cr_assert_str_eq(location.path, OTHER_SOCKET "0000:81:00.0");
  cr_assert(location.numa_node == 1 && nowhere.numa_node == -1 && !*nowhere.path);
}

TestSuite(wrong_local_address, .init = start);

Test(wrong_local_address, the_most_routable_gid_is_chosen) {
  weft_rdma_port *port = add_port("mlx5_0", "", -1);
  chosen(0);
  cr_assert_eq(choice.gid.index, 0, "InfiniBand needs no routable address");
  port->ethernet = true;
  add_gid(port, 1, true, "fe80::1");
  add_gid(port, 2, true, "::ffff:169.254.0.9");
  expect_error(choose(0), WEFT_UNSUPPORTED, "link-local address fe80::1");
  expect_error(choose(0), WEFT_UNSUPPORTED, "WEFT_RDMA_GID_INDEX=0");

  static const weft_rdma_gid better[] = {{4, false}, {7, true}, {9, true}};
  for (int i = 0; i < 3; i++) {
    add_gid(port, better[i].index, better[i].over_ip, i == 1 ? "fd00::1" : "::ffff:10.0.0.1");
    chosen(0);
    cr_assert_eq(choice.gid.index, better[i].index);
  }
  settings.gid_index = 1;
  chosen(0);
  cr_assert_eq(choice.gid.index, 1);
  settings.gid_index = 3;
  expect_error(choose(0), WEFT_INVALID, "no GID at WEFT_RDMA_GID_INDEX=3");
}

Test(wrong_local_address, ends_that_cannot_meet_both_say_why) {
  weft_rdma_qp_info roce = {parse("::ffff:10.0.0.1"), .ethernet = true, .atomics = true}, other = roce;
  cr_assert_eq(weft_rdma_qps_agree(&roce, &other), WEFT_OK);
  weft_rdma_qp_info unfit[] = {{parse("fe80::1"), .atomics = true},
                               {parse("fd00::2"), .ethernet = true, .atomics = true},
                               {roce.gid, .ethernet = true, .immediates = true}};
  static const char *const words[] = {"WEFT_RDMA_DEVICES", "fd00::2", "WEFT_RDMA_SIGNAL=immediate"};
  for (int i = 0; i < 3; i++) {
    expect_error(weft_rdma_qps_agree(&roce, &unfit[i]), WEFT_INVALID, words[i]);
    expect_error(weft_rdma_qps_agree(&unfit[i], &roce), WEFT_INVALID, words[i]);
  }
}

static weft_rdma_mode mode(void) { return weft_rdma_choose_mode(&ports[0], &gpu, &settings); }

TestSuite(mode, .init = start);

Test(mode, atomics_are_used_where_they_exist_and_need_no_flush) {
  weft_rdma_port *port = add_port("mlx5_0", "", -1);
  cr_assert(!mode().immediates && !mode().flushes);
  port->atomics = false;
  cr_assert(mode().immediates && !mode().flushes);
  port->atomics = true;
  static const weft_gpu_dma unordered[] = {{.orders_writes = false}, {.orders_writes = true, .two_paths = true}};
  for (int i = 0; i < 2; i++) {
    gpu.dma = unordered[i];
    settings.gpu_direct = 1;
    cr_assert(mode().immediates && mode().flushes);
    settings.gpu_direct = 0;
    cr_assert(!mode().immediates && !mode().flushes, "staged memory is the host's");
  }
  port->atomics = false;
  settings.signal = WEFT_SIGNAL_ATOMIC;
  expect_error(choose(0), WEFT_UNSUPPORTED, "lacks the atomics");
}

Test(mode, data_direct_brings_a_card_near_and_can_be_turned_off) {
  add_port("second_function_here", OTHER_SOCKET "0000:81:00.0", 1)->data_direct =
      (weft_pci_location){SWITCH_A "0000:12:01.0/0000:14:00.0", 0};
  add_port("second_function_elsewhere", OTHER_BRIDGE "0000:41:00.0", 0)->data_direct =
      (weft_pci_location){OTHER_SOCKET "0000:82:00.0", 1};
  gpu.dma.two_paths = true;
  cr_assert_str_eq(chosen(0), "second_function_here");
  cr_assert(mode().data_direct && !weft_rdma_choose_mode(&ports[1], &gpu, &settings).data_direct);
  settings.data_direct = 0;
  cr_assert_str_eq(chosen(0), "second_function_elsewhere");
  cr_assert(!mode().data_direct);
}

Test(settings, wrong_values_are_named) {
  static const char *const wrong[][2] = {{"WEFT_RDMA_SIGNAL", "both"},      {"WEFT_RDMA_GID_INDEX", "256"},
                                         {"WEFT_RDMA_QUEUE_PAIRS", "0"},    {"WEFT_RDMA_ACK_TIMEOUT", "32"},
                                         {"WEFT_RDMA_SERVICE_LEVEL", "16"}, {"WEFT_RDMA_GDRCOPY", "off"}};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    setenv(wrong[i][0], wrong[i][1], 1);
    expect_error(weft_rdma_settings_read(&settings), WEFT_INVALID, wrong[i][0]);
    unsetenv(wrong[i][0]);
  }
}
