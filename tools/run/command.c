/* `weft run`: starts the ranks of a job on this machine, and ends the rest when one fails. */
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/cli/arguments.h"
#include "tools/cli/commands.h"
#include "tools/run/run.h"

enum { GRACE = 256, DEFAULT_GRACE_SECONDS = 30 };

static const char usage[] =
    "usage: weft run -n RANKS [OPTION]... COMMAND [ARGUMENT...]\n"
    "Starts COMMAND once for each rank, ready for weft_comm_create(NULL, ...). Rank 0 gets standard input.\n"
    "The exit status is that of the first rank to fail; the others are then ended, and so is all that they started.\n"
    "  -n, --ranks RANKS\n"
    "      --grace SECONDS  how long a process has to obey a signal, before it is killed; 30\n";

/* An address on loopback only names a Unix socket, so a random one keeps jobs apart and takes no port. */
static void arrange_rendezvous(int ranks) {
  struct {
    uint64_t secret[2];
    uint8_t host[3];
    uint16_t port;
  } drawn;
  if (getentropy(&drawn, sizeof drawn)) err(1, "cannot draw a secret");
  char text[40];
  snprintf(text, sizeof text, "127.%d.%d.%d:%d", drawn.host[0], drawn.host[1], drawn.host[2], drawn.port ?: 1);
  setenv("WEFT_ADDRESS", text, 1);
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, drawn.secret[0], drawn.secret[1]);
  setenv("WEFT_SECRET", text, 1);
  set_number("WEFT_RANKS", ranks);
}

int run_command(int argc, char **argv) {
  static const struct option flags[] = {{"ranks", required_argument, NULL, 'n'},
                                        {"grace", required_argument, NULL, GRACE},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  run_options options = {.grace_seconds = DEFAULT_GRACE_SECONDS};
  for (int flag; (flag = getopt_long(argc, argv, "+n:h", flags, NULL)) != -1;) {
    if (flag == 'n') options.ranks = number_argument("-n", optarg, 1, MOST_RANKS);
    else if (flag == GRACE) options.grace_seconds = number_argument("--grace", optarg, 0, INT_MAX);
    else exit_with_usage(usage, flag == 'h');
  }
  if (!options.ranks) errx(USAGE_ERROR, "give the number of ranks ahead of the command: weft run -n RANKS COMMAND");
  if (optind == argc) errx(USAGE_ERROR, "give the command that each rank runs: weft run -n RANKS COMMAND");
  options.command = argv + optind;
  arrange_rendezvous(options.ranks);
  return control_job(&options);
}
