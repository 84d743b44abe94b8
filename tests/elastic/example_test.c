/* The example whose ranks are killed and replaced, run as a user runs it. */
#include <stdio.h>

#include "tests/harness/programs.h"

#define SETTINGS "WEFT_TIMEOUT_MS=120000 WEFT_CPU_WARP_SIZE=4 "
#define SUPERVISOR "${WEFT_TEST_PYTHON:-python3} examples/elastic/kill_and_replace.py examples/elastic/train"

static void needs_python(void) {
  needs_to_kill();
  if (shell(output, sizeof output, "${WEFT_TEST_PYTHON:-python3} -V")) lacks_tool("Python");
}

TestSuite(training, .init = needs_python);

Test(training, outlives_20_deaths_on_one_host) {
  SHELL(0, SETTINGS "WEFT_SOCKET_IFNAME=lo " SUPERVISOR " --kills %d --seed 1", SANITIZED ? 6 : 20);
  SAYS("An undisturbed run ends with the same weights");
  SAYS("and 0 shared mappings");
  fputs(output, stdout);
}

Test(training, outlives_20_deaths_on_two_hosts) {
  const char *make = "PATH=$PATH:/usr/sbin:/sbin unshare --map-root-user --net --mount";
  if (shell(output, sizeof output, "%s ip link add type veth", make))
    lacks_tool("iproute2, and leave to make namespaces");
  SHELL(0,
        SETTINGS
        "WEFT_SECRET=sesame %s sh -ec '"
        "mount -t tmpfs none /run; ip link add cable0 type veth peer name cable1;"
        "for h in 0 1; do"
        "  ip netns add host$h; ip link set cable$h netns host$h; ip -n host$h addr add 192.0.2.1$h/24 dev cable$h;"
        "  ip -n host$h link set cable$h up; ip -n host$h link set lo up;"
        "done;"
        "start() { nsenter --net=/run/netns/host$1 " SUPERVISOR
        "  --address 192.0.2.10:29400 --kills %d --seed $1 --here $2 $3; };"
        "start 0 0 1 & start 1 2 3; wait $!'",
        make, SANITIZED ? 3 : 10);
  SAYS("rank 0 ends after");
  SAYS("rank 3 ends after");
  SAYS("An undisturbed run ends with the same weights");
  fputs(output, stdout);
}
