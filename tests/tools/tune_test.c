/* `weft tune`, run as a user runs it. */
#include <stdio.h>

#include "tests/harness/programs.h"

/* Each command line has a folder of its own, in $d. */
#define IN_FOLDER(status, commands)                                                                           \
  SHELL(status,                                                                                               \
        "d=$(mktemp -d -p \"${TEST_TMPDIR:-/tmp}\"); trap 'rm -r \"$d\"' EXIT; export WEFT_CPU_WARP_SIZE=4; " \
        "on() { ranks=$1; shift; tools/weft run -n $ranks tools/weft \"$@\"; }; %s",                          \
        commands)

Test(tune, saves_a_table_that_later_runs_load) {
  IN_FOLDER(0,
            "export WEFT_TUNING=$d/t; on 2 tune $d/t allgather -e 2K && on 1 tune $d/t barrier --window --compare && "
            "cat $d/t && ls $d | xargs echo files: && WEFT_LOG=info on 2 bench allgather 1K");
  SAYS("tuned 2 of 2: allgather, 2K");
  SAYS("of 2 choices. At worst the default takes ");
  SAYS("us  fastest");
  SAYS("\nweft tuning 1\n");
  SAYS("\nallgather           0 ");
  SAYS("\nbarrier             0    max ");
  SAYS("files: t\n");
  SAYS("t has a section \"topology architecture=");
  SAYS("0 OK");
}

/* The file was saved by version 1 of the format, and must go on loading. */
Test(tune, loads_a_table_saved_earlier) {
  if (!on_cpu()) cr_skip_test("it is a table for the CPU target");
  IN_FOLDER(0, "WEFT_TUNING=tests/tools/saved.tuning WEFT_LOG=warn on 3 bench allreduce 1K");
  SAYS("saved.tuning has no section \"topology");
  SAYS("ranks=3");
  IN_FOLDER(0, "WEFT_TUNING=tests/tools/saved.tuning on 2 bench allreduce allgather -n 1 1K 64K");
  SAYS("one_shot:3:8\n");
  SAYS("two_shot:3:8\n");
  SAYS("one_shot:1:8\n");
}

Test(tune, adds_conditions_to_a_table_saved_earlier) {
  if (!on_cpu()) cr_skip_test("it is a table for the CPU target");
  IN_FOLDER(0,
            "cat tests/tools/saved.tuning >$d/t && on 2 tune $d/t barrier --memory all && "
            "on 1 tune $d/t allgather 1K --memory registered,windows --eager --captured && cat $d/t && "
            "diff tests/tools/saved.tuning $d/t | grep '^<' | xargs echo gone: && "
            "WEFT_TUNING=$d/t on 2 bench allreduce -n 1 64K");
  SAYS("# For eager calls whose memory is windows:\n");
  SAYS("# Skipped: ");
  SAYS("\nweft tuning 2\n");
  SAYS("  plain\n");
  SAYS("  registered\n");
  SAYS("  windows  captured\n");
  SAYS("  windows  eager\n");
  SAYS("gone: < weft tuning 1\n");
  SAYS("two_shot:3:8\n");
}

Test(tune, waits_for_another_job_that_is_saving) {
  IN_FOLDER(0,
            "exec 9<$d; flock 9; on 1 tune $d/t barrier 9<&- & sleep 1; "
            "printf 'weft tuning 1\\n# the other job\\n' >$d/t; flock -u 9; wait; cat $d/t");
  SAYS("# the other job\n\ntopology ");
}

Test(tune, leaves_other_files_alone) {
  IN_FOLDER(0, "echo precious >$d/t; ! on 2 tune $d/t && cat $d/t");
  SAYS("line 1: this is no tuning table");
  SAYS("\nprecious\n");
}

Test(tune, explains_its_use) {
  IN_FOLDER(0, "tools/weft tune --help");
  SAYS("usage: weft run -n RANKS weft tune FILE");
  IN_FOLDER(2, "tools/weft tune");
  IN_FOLDER(2, "tools/weft tune allreduce");
  SAYS("the first argument is the file");
  IN_FOLDER(2, "tools/weft tune gather,barrier");
  IN_FOLDER(2, "tools/weft tune 1M barrier");
  SAYS("the first argument is the file");
  IN_FOLDER(2, "tools/weft tune $d/t sendrecv");
  SAYS("no collective \"sendrecv\"");
  IN_FOLDER(2, "tools/weft tune $d/t --memory unknown");
  SAYS("choose from: plain registered windows");
  IN_FOLDER(2, "tools/weft tune $d/t --memory plain --window");
  SAYS("either --window or --memory");
  IN_FOLDER(1, "tools/weft tune $d/t 1K --memory registered");
  SAYS("cannot tune for registered memory");
  IN_FOLDER(1, "WEFT_ALGORITHM=bulk tools/weft tune $d/t");
  SAYS("unset it to tune");
}
