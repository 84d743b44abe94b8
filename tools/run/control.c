/* Job control: passes signals on to the ranks' group, stops when it stops, and lends it the terminal when it asks. */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "tools/run/run.h"

/* `timeout` sends its signal to this process and then to its group, and others send one to each process of a name. */
enum { REPEAT_MS = 100 };

static void pass_on(pid_t group, int number) {
  static int64_t repeat_until[NSIG];
  if (number == SIGCHLD || weft_now_ms() < repeat_until[number]) return;
  kill(is_for_ranks_alone(number) ? group : -group, number); /* the supervisor leads the group, and knows the ranks */
  if (!ends_job(number)) return;
  kill(-group, SIGCONT); /* or a rank that is stopped could not obey */
  repeat_until[number] = weft_deadline(REPEAT_MS);
}

static void mask_one(int how, int number, sigset_t *before) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, number);
  sigprocmask(how, &one, before);
}

/* Returns whether `from` had it. */
static bool hand_over(int terminal, pid_t from, pid_t to) {
  sigset_t before;
  mask_one(SIG_BLOCK, SIGTTOU, &before);
  bool done = tcgetpgrp(terminal) == from && !tcsetpgrp(terminal, to);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return done;
}

static bool is_pending(int number) {
  sigset_t pending;
  return !sigpending(&pending) && sigismember(&pending, number);
}

/* The signal stays pending until it stops this process, so that a SIGCONT that comes meanwhile cancels it. */
static void suspend(pid_t group) {
  kill(-group, SIGTSTP);
  mask_one(SIG_UNBLOCK, SIGTSTP, NULL);
  mask_one(SIG_BLOCK, SIGTSTP, NULL);
  kill(-group, SIGCONT);
}

/* The terminal stays with this process's group, which may be a script or a pipeline, until a rank needs it. A stop
 * that the terminal has not caused is for its sender to end. */
static void answer_stop(int terminal, pid_t group, int number) {
  if (number == SIGTSTP && hand_over(terminal, group, getpgrp())) kill(0, SIGTSTP);
  if (number != SIGTTIN && number != SIGTTOU) return;
  if (hand_over(terminal, getpgrp(), group)) return (void)kill(-group, SIGCONT);
  kill(0, number);
  if (is_pending(SIGCONT)) return;
  warnx("a rank needs the terminal, but no shell is left to bring the job to the foreground");
  kill(-group, SIGKILL);
}

int control_job(const run_options *options) {
  signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, no child's end could be waited for */
  sigset_t before, awaited = block_signals(&before);
  mask_one(SIG_BLOCK, SIGTSTP, NULL); /* before there are ranks, which would otherwise run on */
  pid_t self = getpid(), group = prctl(PR_SET_CHILD_SUBREAPER, 1) ? -1 : fork();
  if (group < 0) err(1, "cannot start a job");
  if (!group) mask_one(SIG_UNBLOCK, SIGTSTP, NULL), _exit(supervise(options, self, &before));
  setpgid(group, group); /* in both processes, since either may be the first to need it */

  sigset_t watched = awaited;
  sigaddset(&watched, SIGTSTP);
  struct pollfd signals = {signalfd(-1, &watched, SFD_CLOEXEC), POLLIN};
  if (signals.fd < 0) err(1, "cannot wait for signals");
  int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC), how = 0;
  for (bool ended = false; !ended;) {
    poll(&signals, 1, -1);
    if (is_pending(SIGTSTP)) suspend(group);
    int number = sigtimedwait(&awaited, NULL, &(struct timespec){0});
    if (number > 0) pass_on(group, number);
    if (waitpid(group, &how, WNOHANG | WUNTRACED) != group) continue;
    if (WIFSTOPPED(how)) answer_stop(terminal, group, WSTOPSIG(how));
    else ended = true;
  }
  hand_over(terminal, group, getpgrp());
  if (WIFEXITED(how)) return WEXITSTATUS(how);
  warnx("the ranks' supervisor was ended by signal %d (%s)", WTERMSIG(how), strsignal(WTERMSIG(how)));
  kill_descendants();
  return 128 + WTERMSIG(how);
}
