/* Plans reach programs that know nothing of them, by WEFT_PLANS. */
#include <stdlib.h>

#include "tests/harness/programs.h"
#include "tests/nccl/fixture.h"
#include "tests/plan/plans.h"

const char *library_path = DROP_IN;

TestSuite(programs, .init = open_folder, .fini = close_folder);

#define AS_A_USER(status, commands)                                                                    \
  SHELL(status,                                                                                        \
        "export WEFT_CPU_WARP_SIZE=4 WEFT_SOCKET_IFNAME=lo WEFT_SCRATCH_BYTES=1048576; py() { " PYTHON \
        " \"$@\"; }; "                                                                                 \
        "on() { ranks=$1; shift; tools/weft run -n $ranks tools/weft \"$@\"; }; %s",                   \
        commands)

Test(programs, the_example_is_installed_and_timed_beside_the_built_in_kernel) {
  AS_A_USER(0, "py examples/own_plan.py 3 && WEFT_PLANS=everyone on 3 bench allreduce -n 1 1K 1K:one_shot");
  SAYS("\nthe reference sum\n");
  SAYS(" everyone:");
  SAYS(" one_shot:");
  SAYS("0 OK");
}

Test(programs, the_installer_and_the_loader_agree_on_each_cache_root) {
  AS_A_USER(0,
            "unset WEFT_CACHE_DIR XDG_CACHE_HOME; export WEFT_PLANS=allgather_direct; "
            "for root in HOME XDG_CACHE_HOME WEFT_CACHE_DIR; do export $root=\"$PLANS/a [$root]\"; "
            "! on 1 bench allgather 1K && py -m weft.plan install -n 1 allgather_direct && "
            "on 1 bench allgather -n 1 1K:allgather_direct >/dev/null || exit; done");
  SAYS("/a [HOME]/.cache/weft/plans/v1/allgather_direct.1.plan\n");
  SAYS("/a [XDG_CACHE_HOME]/weft/plans/v1/allgather_direct.1.plan\n");
  SAYS("/a [WEFT_CACHE_DIR]/plans/v1/allgather_direct.1.plan\n");
  SAYS("install it with python -m weft.plan install");
}

Test(programs, plans_for_other_comms_are_passed_over) {
  write_plans(2, "allreduce_packets");
  write_plans(3, "allreduce_direct");
  AS_A_USER(0,
            "py -m weft.plan install -n 4 alltoall_direct && "
            "WEFT_LOG=warn WEFT_PLANS=$PLANS,alltoall_direct on 2 bench allreduce -n 1 1K");
  SAYS("allreduce_direct.plan is passed over: rank 0: plan allreduce_direct is for 3 ranks");
  SAYS("plan alltoall_direct is passed over: it is not installed for 2 ranks");
  SAYS(" allreduce_packets:");
  AS_A_USER(1, "WEFT_PLANS=$PLANS, on 1 bench allreduce 1K");
  SAYS("WEFT_PLANS has an empty entry");
}

Test(programs, the_tuner_times_plans_and_a_table_names_them) {
  write_plans(2, "allreduce_packets");
  AS_A_USER(0, "export WEFT_PLANS=$PLANS/allreduce_packets.plan; on 2 tune $PLANS/t allreduce 1K --compare");
  SAYS("allreduce_packets");
  AS_A_USER(0,
            "(grep -e '^weft' -e '^topology' $PLANS/t; echo 'allreduce 0 2K user:allreduce_packets 2 -'; "
            "echo 'allreduce 2K max staged - -') >$PLANS/u && "
            "WEFT_TUNING=$PLANS/u WEFT_PLANS=$PLANS on 2 bench allreduce -n 1 1K 4K");
  SAYS(" allreduce_packets:2:");
  SAYS(" staged:");
}

static void through_nccl(rank *r) {
  ncclComm_t comm = join(r, NULL);
  listen_to_stderr();
  int64_t sum = sum_over(r, comm, r->index + 1);
  const char *log = stderr_heard();
  EXPECT(sum == 3);
  HEARD(log, "allreduce of 8 bytes by allreduce_ring");
  DONE(ncclCommDestroy, comm);
}

Test(programs, the_drop_in_runs_them) {
  write_plans(2, "allreduce_ring");
  setenv("WEFT_PLANS", path_of("allreduce_ring"), 1);
  RUN(through_nccl, 2, .processes = true, .settings = {"WEFT_LOG=debug"});
}
