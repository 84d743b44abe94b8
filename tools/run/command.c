/* `weft run`: starts the ranks of a job on this machine, and ends the rest when one fails. */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/cli/arguments.h"
#include "tools/cli/commands.h"

/* After a failure the other ranks get this long to report it, and as long again to obey SIGTERM. */
enum { MOST_RANKS = 4096, GRACE_SECONDS = 3 };

static const char usage[] =
    "usage: weft run -n RANKS COMMAND [ARGUMENT...]\n"
    "Starts COMMAND once for each rank, ready for weft_comm_create(NULL, ...). Rank 0 gets standard input.\n"
    "The exit status is that of the first rank to fail; the others are then ended.\n"
    "  -n, --ranks RANKS\n";

typedef struct job {
  int ranks, running, status;
  pid_t pids[MOST_RANKS]; /* 0 once ended */
  int next_signal;        /* what the alarm brings; 0 while all is well */
} job;

static void set_number(const char *name, int number) {
  char text[16];
  snprintf(text, sizeof text, "%d", number);
  setenv(name, text, 1);
}

/* The socket stays bound but never listens, which keeps the port for rank 0 and from everyone else. */
static void arrange_rendezvous(int ranks) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  uint64_t secret[2];
  int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1;
  if (holder < 0 || bind(holder, (struct sockaddr *)&address, length) ||
      setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) ||
      getsockname(holder, (struct sockaddr *)&address, &length))
    err(1, "cannot reserve a port on loopback");
  if (getentropy(secret, sizeof secret)) err(1, "cannot draw a secret");
  char text[40];
  snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(address.sin_port));
  setenv("WEFT_ADDRESS", text, 1);
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, secret[0], secret[1]);
  setenv("WEFT_SECRET", text, 1);
  set_number("WEFT_RANKS", ranks);
}

static pid_t start_rank(int rank, char **command, const sigset_t *mask) {
  pid_t parent = getpid(), pid = fork();
  if (pid < 0) err(1, "cannot start rank %d", rank);
  if (pid) return pid;
  if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent) _exit(1); /* no rank outlives this command */
  if (rank > 0 && !freopen("/dev/null", "r", stdin)) err(1, "cannot open /dev/null");
  set_number("WEFT_RANK", rank);
  set_number("WEFT_LOCAL_RANK", rank);
  sigprocmask(SIG_SETMASK, mask, NULL);
  execvp(command[0], command);
  err(errno == ENOENT ? 127 : 126, "cannot run %s", command[0]);
}

static void signal_all(job *j, int number) {
  for (int r = 0; r < j->ranks; r++)
    if (j->pids[r]) kill(j->pids[r], number);
  j->next_signal = SIGKILL;
  alarm(GRACE_SECONDS);
}

static void note_end(job *j, pid_t pid, int how) {
  for (int r = 0; r < j->ranks; r++) {
    if (j->pids[r] != pid) continue;
    j->pids[r] = 0;
    j->running--;
    if (!how || j->status) return;
    j->status = WIFEXITED(how) ? WEXITSTATUS(how) : 128 + WTERMSIG(how);
    if (WIFEXITED(how)) warnx("rank %d exited with status %d", r, j->status);
    else warnx("rank %d was ended by signal %d (%s)", r, WTERMSIG(how), strsignal(WTERMSIG(how)));
    if (j->next_signal) return;
    j->next_signal = SIGTERM;
    alarm(GRACE_SECONDS);
  }
}

static int supervise(job *j, char **command) {
  static const int numbers[] = {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP};
  sigset_t awaited, before;
  sigemptyset(&awaited);
  for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaddset(&awaited, numbers[i]);
  signal(SIGCHLD, SIG_DFL); /* if it were inherited as ignored, no rank's end could be waited for */
  sigprocmask(SIG_BLOCK, &awaited, &before);
  for (; j->running < j->ranks; j->running++) j->pids[j->running] = start_rank(j->running, command, &before);
  while (j->running) {
    int number = sigwaitinfo(&awaited, NULL), how;
    if (number > 0 && number != SIGCHLD) signal_all(j, number == SIGALRM ? j->next_signal : number);
    for (pid_t pid; (pid = waitpid(-1, &how, WNOHANG)) > 0;) note_end(j, pid, how);
  }
  return j->status;
}

int run_command(int argc, char **argv) {
  static const struct option options[] = {
      {"ranks", required_argument, NULL, 'n'}, {"help", no_argument, NULL, 'h'}, {0}};
  static job j;
  for (int option; (option = getopt_long(argc, argv, "+n:h", options, NULL)) != -1;) {
    if (option != 'n') exit_with_usage(usage, option == 'h');
    j.ranks = number_argument("-n", optarg, 1, MOST_RANKS);
  }
  if (!j.ranks || optind == argc) exit_with_usage(usage, false);
  arrange_rendezvous(j.ranks);
  return supervise(&j, argv + optind);
}
