/* Job control: passes signals on to the ranks' group, stops when it stops, and lends it the terminal when it asks. */
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "tools/run/run.h"

/* `timeout` sends its signal to this process and then to its group, and others send one to each process of a name. */
enum { REPEAT_MS = 100 };

static void pass_on(pid_t group, int number) {
  static int64_t repeat_until[NSIG];
  if (number == SIGCHLD || weft_now_ms() < repeat_until[number]) return;
  kill(-group, number);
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

/* Returns false if the system has ignored the signal, since no shell is left to continue this process. */
static bool stop(pid_t whom, int number) {
  sigset_t before, pending;
  kill(whom, number);
  mask_one(SIG_UNBLOCK, number, &before);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return !sigpending(&pending) && sigismember(&pending, SIGCONT);
}

/* The terminal stays with this process's group, which may be a script or a pipeline, until a rank needs it. */
static void answer_stop(int terminal, pid_t group, int number) {
  if (number == SIGSTOP) return; /* whoever sent it will continue them */
  if (number == SIGTSTP) {
    if (stop(hand_over(terminal, group, getpgrp()) ? 0 : getpid(), number)) return;
  } else if (!hand_over(terminal, getpgrp(), group)) {
    if (stop(0, number)) return;
    warnx("a rank needs the terminal, but the job has been left in the background");
    kill(-group, SIGKILL);
  }
  kill(-group, SIGCONT);
}

int control_job(const run_options *options) {
  signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, no child's end could be waited for */
  sigset_t before, awaited = block_signals(&before);
  pid_t self = getpid(), group = prctl(PR_SET_CHILD_SUBREAPER, 1) ? -1 : fork();
  if (group < 0) err(1, "cannot start a job");
  if (!group) _exit(supervise(options, self, &before));
  setpgid(group, group); /* in both processes, since either may be the first to need it */
  sigaddset(&awaited, SIGTSTP);
  mask_one(SIG_BLOCK, SIGTSTP, NULL);

  int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC), how = 0;
  for (bool ended = false; !ended;) {
    int number = sigwaitinfo(&awaited, NULL);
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
