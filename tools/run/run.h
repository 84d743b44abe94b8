/* `weft run` is two processes. The first is the one that the user knows, and does for the job what a shell would. Its
 * child, the supervisor, leads a process group of its own, which has the ranks. So a signal to the first process or to
 * its group reaches the ranks once, and whichever of the two is killed, the other ends the job. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "tools/cli/commands.h"

typedef struct run_options {
  int ranks, grace_seconds;
  char **command;
} run_options;

static inline bool ends_job(int number) {
  return number == SIGHUP || number == SIGINT || number == SIGQUIT || number == SIGTERM;
}

/* These would kill a rank's children, which have no handler for them. */
static inline bool is_for_ranks_alone(int number) { return number == SIGUSR1 || number == SIGUSR2; }

/* control.c: the first process. Returns the exit status. */
int control_job(const run_options *options);

/* supervisor.c */

/* Blocks and returns SIGCHLD, SIGCONT and the signals that are for the ranks, but for those that are ignored, as under
 * nohup. `before` gets the mask as it was. */
sigset_t block_signals(sigset_t *before);

/* Starts the ranks with that mask, and returns the exit status once no descendant is left. */
int supervise(const run_options *options, pid_t controller, const sigset_t *mask);

void set_number(const char *name, int number);

/* descendants.c */

/* Signals those of this process's descendants that are outside the group `spared`. Returns whether there was one. */
bool signal_descendants(int number, pid_t spared);

/* For a subreaper. Returns when all are gone that it may kill. */
void kill_descendants(void);
