/* The ranks' parent, which adopts their orphans too. */
#include <err.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "tools/run/run.h"

/* Ranks get this long to report another's failure, and so does what the last rank leaves behind to finish. */
enum { PATIENCE_MS = 3000 };

typedef struct job {
  const run_options *options;
  pid_t controller;
  int running, status;
  int ending_signal;                        /* the first that has come, or 0 */
  pid_t pids[MOST_RANKS];                   /* 0 once ended */
  int64_t terminate_at, kill_at;            /* WEFT_NEVER until they are due */
  bool group_terminated, others_terminated; /* a second SIGTERM would interrupt the handlers of the first */
} job;

sigset_t block_signals(sigset_t *before) {
  static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++) {
    struct sigaction action;
    if (!sigaction(passed_on[i], NULL, &action) && action.sa_handler != SIG_IGN) sigaddset(&set, passed_on[i]);
  }
  sigaddset(&set, SIGCHLD);
  sigaddset(&set, SIGCONT);
  sigset_t blocked = set;
  sigaddset(&blocked, SIGPIPE); /* a message that nobody reads is no reason to leave the job */
  sigprocmask(SIG_BLOCK, &blocked, before);
  return set;
}

void set_number(const char *name, int number) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  setenv(name, text, 1);
}

static pid_t start_rank(int rank, char **command, const sigset_t *mask) {
  pid_t parent = getpid(), pid = fork();
  sigset_t pending; /* the group has had these before it had this rank */
  for (int number = 1; pid > 0 && number < SIGRTMIN; number++)
    if (ends_job(number) && !sigpending(&pending) && sigismember(&pending, number)) kill(pid, number);
  if (pid) return pid;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent) _exit(1); /* even if both of weft's are killed */
  if (rank > 0 && !freopen("/dev/null", "r", stdin)) err(1, "cannot open /dev/null");
  set_number("WEFT_RANK", rank);
  set_number("WEFT_LOCAL_RANK", rank);
  sigprocmask(SIG_SETMASK, mask, NULL);
  execvp(command[0], command);
  err(errno == ENOENT ? 127 : 126, "cannot run %s", command[0]);
}

static void start_grace(job *j) {
  j->kill_at = MIN(j->kill_at, weft_now_ms() + j->options->grace_seconds * INT64_C(1000));
}

static void note_end(job *j, pid_t pid, int how) {
  for (int r = 0; r < j->options->ranks; r++) {
    if (j->pids[r] != pid) continue;
    j->pids[r] = 0;
    if (!--j->running || (how && j->kill_at == WEFT_NEVER))
      j->terminate_at = MIN(j->terminate_at, weft_deadline(PATIENCE_MS));
    if (!how || j->status) return;
    j->status = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    if (WIFEXITED(how)) warnx("rank %d exited with status %d", r, j->status);
    else warnx("rank %d was ended by signal %d (%s)", r, WTERMSIG(how), strsignal(WTERMSIG(how)));
  }
}

/* Returns whether any descendant is left. */
static bool reap(job *j) {
  pid_t pid;
  for (int how; (pid = waitpid(-1, &how, WNOHANG)) > 0;) note_end(j, pid, how);
  return pid == 0;
}

/* What comes from the controller or the terminal has gone to the whole group, unless it is for the ranks alone.
 * Anything else goes by the controller. */
static void answer_signal(job *j, const siginfo_t *info) {
  int number = info->si_signo;
  if (number == SIGCHLD || number == SIGCONT || number == SIGWINCH || info->si_pid == getpid()) return;
  if (info->si_code != SI_KERNEL && info->si_pid != j->controller) return (void)kill(j->controller, number);
  for (int r = 0; r < j->options->ranks; r++) {
    if (!j->pids[r]) continue;
    if (is_for_ranks_alone(number)) kill(j->pids[r], number);
    else if (getpgid(j->pids[r]) == j->pids[r]) kill(-j->pids[r], number); /* it has left the group */
  }
  if (!ends_job(number)) return;
  j->ending_signal = j->ending_signal ?: number;
  j->group_terminated |= number == SIGTERM || number == SIGHUP;
  if (j->running) j->terminate_at = WEFT_NEVER;
  start_grace(j);
}

static void terminate(job *j) {
  if (!j->group_terminated) kill(0, SIGTERM);
  if (!j->others_terminated) signal_descendants(SIGTERM, getpid());
  j->group_terminated = j->others_terminated = true;
  j->terminate_at = WEFT_NEVER;
  start_grace(j);
}

static void kill_the_rest(job *j) {
  warnx("killing what has not ended within %d s of its signal; --grace gives more time", j->options->grace_seconds);
  for (int r = 0; r < j->options->ranks; r++)
    if (j->pids[r]) kill(j->pids[r], SIGKILL);
  for (int r = 0, how; r < j->options->ranks; r++)
    if (j->pids[r] && waitpid(j->pids[r], &how, 0) > 0) note_end(j, j->pids[r], how);
}

static void watch(job *j, const sigset_t *awaited) {
  while (reap(j) && getppid() == j->controller) {
    if (weft_now_ms() >= j->terminate_at) terminate(j);
    if (weft_now_ms() >= j->kill_at) return kill_the_rest(j);
    int ms = weft_poll_ms(MIN(j->terminate_at, j->kill_at), INT_MAX);
    siginfo_t info;
    if (sigtimedwait(awaited, &info, &(struct timespec){ms / 1000, ms % 1000 * 1000000L}) > 0) answer_signal(j, &info);
  }
  /* The ranks may have obeyed a signal before this process has taken it. */
  for (siginfo_t info; getppid() == j->controller && sigtimedwait(awaited, &info, &(struct timespec){0}) > 0;)
    answer_signal(j, &info);
}

int supervise(const run_options *options, pid_t controller, const sigset_t *mask) {
  static job j;
  j = (job){options, controller, .terminate_at = WEFT_NEVER, .kill_at = WEFT_NEVER};
  /* SIGCONT tells of the controller's death even while the job is stopped. */
  if (setpgid(0, 0) || prctl(PR_SET_CHILD_SUBREAPER, 1) || prctl(PR_SET_PDEATHSIG, SIGCONT))
    err(1, "cannot supervise a job");
  sigset_t awaited = block_signals(NULL);
  while (j.running < options->ranks && (j.pids[j.running] = start_rank(j.running, options->command, mask)) > 0)
    j.running++;
  if (j.running == options->ranks) watch(&j, &awaited);
  else warn("cannot start rank %d", j.running), j.status = 1;
  kill_descendants();
  return j.status || !j.ending_signal ? j.status : 128 + j.ending_signal;
}
