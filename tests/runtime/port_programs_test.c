/* The examples and benchmarks of port channels, run as a user runs them. */
#include "tests/harness/programs.h"

Test(examples, ping_pong_over_each_transport) {
  SHELL(0, "for way in memory copy tcp; do tools/weft run -n 2 examples/ports/ping_pong $way || exit; done");
  SAYS("counted to 200 over memory");
  SAYS("counted to 200 over copy");
  SAYS("counted to 200 over tcp");
  SHELL(2, "tools/weft run -n 2 examples/ports/ping_pong pigeon");
  SAYS("usage:");
}

Test(examples, custom_proxy) {
  SHELL(0, "tools/weft run -n 3 examples/ports/custom_proxy");
  SAYS("rank 0 has the sum 303");
  SAYS("rank 1 has the sum 303");
  SAYS("rank 2 has the sum 303");
}

/* Each rank is process 1 on device 0 of a host with the same name, in namespaces of its own with a cable between. */
Test(mistaken_neighbours, two_hosts_in_network_namespaces) {
  const char *make = "PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user --net --mount";
  if (shell(output, sizeof output, "%s --pid --fork --mount-proc ip link add type veth", make))
    lacks_tool("iproute2, and leave to make namespaces");
  SHELL(0,
        "WEFT_SECRET=sesame WEFT_TIMEOUT_MS=60000 %s sh -ec '"
        "mount -t tmpfs none /run; ip netns add host0; ip netns add host1;"
        "ip link add cable netns host0 type veth peer name cable netns host1;"
        "for r in 0 1; do"
        "  ip -n host$r addr add 192.0.2.1$r/24 dev cable; ip -n host$r link set cable up; ip -n host$r link set lo up;"
        "done;"
        "start() { nsenter --net=/run/netns/host$1 unshare --pid --kill-child --mount-proc --ipc"
        "  examples/ports/two_hosts $1 192.0.2.10:29400; };"
        "start 0 & start 1; wait $!'",
        make);
  SAYS("rank 0 received the sum 34359607296 over tcp");
  SAYS("rank 1 received the sum 34359869440 over tcp");
}

Test(benchmarks, run_and_check_their_results) {
  SHELL(0, "tools/weft run -n 2 tests/bench/ports/channel --host tcp 8 100000");
  SAYS("tcp        host        100000");
  SHELL(2, "tools/weft run -n 2 tests/bench/ports/channel tcp 1k");
  if (SANITIZED) return; /* a sanitizer takes seconds to make a thousand lanes */
  SHELL(0, "tests/bench/ports/fifo 2");
  SAYS("round trip");
}
