/* `weft status`: looks at live jobs from outside, and names the rank that holds one up. It makes no GPU call. */
#include "tools/status/status.h"

#include <err.h>
#include <getopt.h>
#include <limits.h>

#include "tools/cli/arguments.h"
#include "tools/cli/commands.h"

static const char usage[] =
    "usage: weft status [OPTION]... [PID]...\n"
    "Says how your jobs on this machine fare, with their ranks on other machines, and who holds one up.\n"
    "With PIDs, only the comms of those processes and their descendants.\n"
    "The exit status is 0 if all run, 1 if one is stuck or has failed, and 3 if there is none.\n"
    "  -v, --verbose      show every rank's place and last calls, and not only a culprit's\n"
    "      --json         print a line of JSON for each comm\n"
    "      --patience MS  how long a wait may last before it counts as stuck; 1000\n";

enum { JSON = 256, PATIENCE };
enum { TROUBLE = 1, NO_JOB = 3 };

int status_command(int argc, char **argv) {
  static const struct option flags[] = {{"verbose", no_argument, NULL, 'v'},
                                        {"json", no_argument, NULL, JSON},
                                        {"patience", required_argument, NULL, PATIENCE},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  bool verbose = false, json = false;
  int patience_ms = 1000;
  for (int flag; (flag = getopt_long(argc, argv, "vh", flags, NULL)) != -1;) {
    if (flag == 'v') verbose = true;
    else if (flag == JSON) json = true;
    else if (flag == PATIENCE) patience_ms = number_argument("--patience", optarg, 200, INT_MAX);
    else exit_with_usage(usage, flag == 'h');
  }
  int count = argc - optind;
  WEFT_SCOPED int *pids = allocate(count, sizeof *pids);
  for (int i = 0; i < count; i++) pids[i] = number_argument("PID", argv[optind + i], 1, INT_MAX);

  comm_view *comms = find_comms(pids, count);
  if (!comms) {
    warnx(count ? "those processes have no comm" : "no process of yours on this machine has a comm");
    return NO_JOB;
  }
  ask_the_rest(comms);
  int outcome = 0;
  for (comm_view *comm = comms; comm; comm = comm->next) judge(comm, patience_ms);
  for (const comm_view *comm = comms; comm; comm = comm->next) {
    if (json) print_comm_as_json(comms, comm);
    else print_comm(comms, comm, verbose);
    if (comm->verdict != RUNNING) outcome = TROUBLE;
  }
  free_comms(comms);
  return outcome;
}
