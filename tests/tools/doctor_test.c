/* `weft doctor` on this machine, with one thing after another made wrong. */
#include <stdio.h>

#include "tests/harness/programs.h"
#include "tools/doctor/finding.h"

#define SET_UP "export WEFT_SOCKET_IFNAME=lo WEFT_CPU_WARP_SIZE=4; "
#define DOCTOR "tools/weft doctor --bytes 256K"

/* Each rank runs the script and then the doctor. */
#define ON_RANKS(ranks, script) SET_UP "tools/weft run -n " #ranks " sh -c '" script "; exec " DOCTOR "'"

Test(doctor, starts_ranks_and_makes_every_check) {
  SHELL(0, SET_UP DOCTOR " -n 3");
  SAYS("ok       settings       the same on every rank");
  SAYS("ok       host memory");
  SAYS(" /dev/shm ");
  SAYS(" locked memory ");
  SAYS(" RDMA ");
  SAYS(strcmp(weft_target(), "hip") != 0 ? "descriptor handles open" : "legacy handles open");
  if (!on_cpu()) SAYS("legacy handles open");
  SAYS("ok       peer access    a domain of 3 ranks");
  SAYS(on_cpu() ? "ok       multicast" : " multicast ");
  SAYS("ok       peer stores");
  SAYS("6 pairs by memory");
  SAYS("from 2 ");
  SAYS("3 ranks; failures: 0");
  fputs(output, stderr);
}

Test(doctor, gives_json_with_a_remedy_for_all_that_is_not_fine) {
  SHELL(0, SET_UP "WEFT_MULTICAST=0 " DOCTOR
                  " -n 2 --json | ${WEFT_TEST_PYTHON:-python3} -c '"
                  "import json, sys\n"
                  "lines = [json.loads(line) for line in sys.stdin]\n"
                  "print([(l[\"from\"], l[\"to\"], l[\"gb_per_s\"] > 0) for l in lines if l[\"check\"] == \"pair\"])\n"
                  "print({(l[\"level\"] == \"ok\") != (\"remedy\" in l) for l in lines if \"level\" in l})\n"
                  "print([(l[\"ranks\"], l[\"finding\"]) for l in lines if l[\"check\"] == \"multicast\"])'");
  SAYS("[(0, 1, True), (1, 0, True)]\n{True}\n[([0, 1], 'none: rank 0: WEFT_MULTICAST is 0')]");
}

Test(doctor, names_settings_that_differ_but_no_secret) {
  SHELL(
      1,
      ON_RANKS(
          4,
          "test $WEFT_RANK = 2 && export WEFT_ORDER=any WEFT_LOG=off; export WEFT_MAX_BLOCKS=$((WEFT_RANK / 3 + 1))"));
  SAYS("warning  settings       WEFT_ORDER is unset on ranks 0-1, 3; any on rank 2\n");
  SAYS("WEFT_MAX_BLOCKS is 1 on ranks 0-2; 2 on rank 3\n");
  SAYS("-> give every rank the same value");
  SAYS("failure  coll ");
  cr_expect(!strstr(output, "WEFT_LOG") && !strstr(output, "WEFT_RANK") && !strstr(output, "SECRET"), "%s", output);
}

Test(doctor, times_pairs_across_domains) {
  SHELL(0, ON_RANKS(4, "export WEFT_NETWORK=tcp WEFT_HOST_ID=$((WEFT_RANK / 2))"));
  SAYS("a domain of 2 ranks");
  SAYS("4 pairs by memory");
  SAYS("8 pairs by tcp");
  SAYS("ok       peer stores");
}

Test(doctor, warns_of_the_fall_back_to_host_memory) {
  SHELL(0, ON_RANKS(2, "export WEFT_PEER_ACCESS=0"));
  SAYS("warning  peer access    rank 0: the domain falls back to host memory, for want of peer access to rank 1");
  SAYS("ok       peer stores");
}

Test(doctor, fails_where_a_job_would) {
  SHELL(1, ON_RANKS(2, "test $WEFT_RANK = 1 && export WEFT_MULTICAST=maybe"));
  SAYS("failure  comm           rank 1: WEFT_MULTICAST is \"maybe\"");
  SAYS("failures: 1");
  SHELL(1, ON_RANKS(2, "export WEFT_ORDER=bogus"));
  SAYS("failure  coll           rank 0: WEFT_ORDER is \"bogus\"");
}

Test(doctor, finds_a_containers_limits) {
  if (shell(output, sizeof output, "unshare --map-root-user --mount mount -t tmpfs none /dev/shm"))
    lacks_tool("unshare, and leave to make namespaces");
  SHELL(0,
        SET_UP "ulimit -l 64; unshare --map-root-user --mount sh -c 'mount -t tmpfs -o size=64m none /dev/shm; " DOCTOR
               " -n 2'");
  SAYS("warning  /dev/shm       only 64 MiB are free");
  SAYS("--shm-size");
  SAYS("a process may lock 64 KiB");
  SAYS("ulimit -l unlimited");
}

Test(doctor, refuses_wrong_arguments) {
  SHELL(0, "tools/weft doctor --help");
  SAYS("usage: weft doctor");
  SHELL(2, "tools/weft doctor -n 1");
  SHELL(2, "tools/weft doctor --bytes 100");
  SAYS("a multiple of 4K");
  SHELL(2, "tools/weft run -n 2 tools/weft doctor -n 3");
  SAYS("leave -n out");
}

Test(findings, name_a_slow_pair_and_one_that_corrupts_data) {
  const weft_transport near = WEFT_TRANSPORT_MEMORY, far = WEFT_TRANSPORT_TCP;
  pair pairs[] = {{0}, {100, near}, {2, far}, {51, near}, {0}, {2.5F, far}, {3, far}, {2, far}, {0}};
  finding even = judge_rates(pairs, 3, near);
  cr_expect_str_eq(even.text, "2 pairs by memory: 51.0 to 100.0 GB/s");
  cr_expect_eq(judge_rates(pairs, 3, WEFT_TRANSPORT_RDMA).level, NOTHING);
  cr_expect_eq(judge_stores(pairs, 3).level, FINE);
  pairs[7].gbps = 1.2F;
  pairs[5].wrong_words = 9;
  finding slow = judge_rates(pairs, 3, far), corrupt = judge_stores(pairs, 3);
  cr_expect(slow.level == WARNING && strstr(slow.text, "1 of 4 pairs") && strstr(slow.text, "rank 2 to rank 1"), "%s",
            slow.text);
  cr_expect(corrupt.level == FAILURE && strstr(corrupt.text, "9 words that rank 1 sent to rank 2 by tcp"), "%s",
            corrupt.text);
}
