/* `weft doctor`: checks a machine, or all the machines of a job, before the job does. */
#include "tools/doctor/doctor.h"

#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/coll.h>

#include "runtime/comm/create.h"
#include "tools/cli/arguments.h"
#include "tools/cli/commands.h"
#include "tools/cli/job.h"
#include "tools/cli/shared.h"

static const char usage[] =
    "usage: weft doctor [OPTION]...\n"
    "Checks this machine, with a rank on each GPU, or under a launcher the job's machines, and says what to do about\n"
    "each finding. The exit status is 1 if one is a failure.\n"
    "  -n, --ranks N     how many to start without a launcher; one for each GPU, and at least 2\n"
    "      --bytes SIZE  what each pair is timed with; 64M, or 1M on the CPU target\n"
    "      --json        print a line of JSON for each finding\n";

enum { BYTES = 256, JSON };

static weft_status take_device(doctor *d, int local_rank) {
  WEFT_TRY(choose_device(local_rank, &d->device));
  return weft_device_enter(d->device, &(weft_device_scope){{0}}); /* for good; it also loads the driver's calls */
}

/* Many settings are read only by a coll. */
static void check_coll(doctor *d, weft_comm *comm) {
  weft_coll *coll;
  if (weft_coll_create(comm, NULL, &coll) != WEFT_OK)
    return publish_alone(d, "coll", find(FAILURE, "mend that, and run this again", "%s", weft_last_error()));
  weft_coll_destroy(coll);
}

/* The comm takes the bootstrap. */
static void check_with_comm(doctor *d, size_t bytes) {
  weft_comm *comm;
  if (weft_comm_start(d->bootstrap, &comm) != WEFT_OK)
    return publish_alone(d, "comm", find(FAILURE, "mend that, and run this again", "%s", weft_last_error()));
  check_peers(d, comm);
  check_links(d, comm, bytes);
  check_coll(d, comm);
  check(weft_bootstrap_barrier(d->bootstrap));
  weft_comm_destroy(comm);
}

static void examine(doctor *d, weft_placement place, size_t bytes) {
  d->rank = place.rank, d->ranks = place.ranks;
  if (weft_bootstrap_create(NULL, &d->bootstrap) != WEFT_OK) {
    if (d->rank != 0) errx(1, "rank %d: %s", d->rank, weft_last_error());
    return publish_alone(d, "joining", find(FAILURE, "mend that, and run this again", "%s", weft_last_error()));
  }
  check_settings(d);
  if (weft_bootstrap_agree(d->bootstrap, take_device(d, place.local_rank)) != WEFT_OK) {
    publish_alone(
        d, "device",
        find(FAILURE, "install the GPU's driver, and in a container pass it the GPUs", "%s", weft_last_error()));
    return weft_bootstrap_destroy(d->bootstrap);
  }
  check_machine(d);
  check_with_comm(d, bytes);
}

/* Two ranks share a lone GPU, since much of what can go wrong lies between processes. */
static int start_ranks(int ranks, int argc, char **argv) {
  int devices = 0;
  if (!ranks) weft_device_count(&devices); /* the ranks will say why there are none */
  char count[16];
  snprintf(count, sizeof count, "%d", ranks ?: MAX(devices, 2));
  char *start[] = {"weft", "run", "-n", count, "/proc/self/exe"};
  WEFT_SCOPED char **command = (char **)allocate(argc + 6, sizeof *command);
  memcpy((void *)command, (void *)start, sizeof start);
  memcpy((void *)(command + 5), (void *)argv, argc * sizeof *argv);
  execv("/proc/self/exe", command); /* afresh, since the driver's threads would take the job's signals */
  err(1, "cannot start the ranks");
}

int doctor_command(int argc, char **argv) {
  static const struct option flags[] = {{"ranks", required_argument, NULL, 'n'},
                                        {"bytes", required_argument, NULL, BYTES},
                                        {"json", no_argument, NULL, JSON},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  doctor d = {0};
  int ranks = 0;
  size_t bytes = strcmp(weft_target(), "cpu") != 0 ? 64 << 20 : 1 << 20;
  for (int flag; (flag = getopt_long(argc, argv, "n:h", flags, NULL)) != -1;) {
    if (flag == 'n') ranks = number_argument("-n", optarg, 2, MOST_RANKS);
    else if (flag == BYTES) bytes = size_argument(optarg);
    else if (flag == JSON) d.json = true;
    else exit_with_usage(usage, flag == 'h');
  }
  if (optind < argc) errx(USAGE_ERROR, "\"%s\" is no option; weft doctor --help lists them", argv[optind]);
  if (bytes < 4096 || bytes % 4096) errx(USAGE_ERROR, "--bytes takes a multiple of 4K, not %zu", bytes);
  weft_placement place;
  check(weft_placement_get(&place));
  if (place.ranks == 1) return start_ranks(ranks, argc, argv);
  if (ranks && ranks != place.ranks) errx(USAGE_ERROR, "the launcher has started %d ranks; leave -n out", place.ranks);

  setlinebuf(stdout); /* what has been found survives a later check that hangs */
  examine(&d, place, bytes);
  if (d.rank == 0 && !d.json)
    printf("%d ranks; failures: %d, warnings: %d\n", d.ranks, d.counts[FAILURE], d.counts[WARNING]);
  return d.counts[FAILURE] > 0;
}
