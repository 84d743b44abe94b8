/* The tests' side of the harness: it starts this program again as the ranks of a job, and collects them. */
#include <arpa/inet.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/harness/orders.h"

enum { JOB_SECONDS = 240 };

bool on_cpu(void) { return !strcmp(weft_target(), "cpu"); }

void lacks_tool(const char *what) {
  if (weft_setting("WEFT_TEST_NO_SKIPS")) cr_assert_fail("this needs %s", what);
  cr_skip_test("this needs %s", what);
}

void needs_to_kill(void) {
  if (weft_setting("CUDA_MPS_PIPE_DIRECTORY")) cr_skip_test("this kills a rank, so it must run without MPS");
}

int shell(char *output, size_t capacity, const char *format, ...) {
  char *command, *joined;
  va_list args;
  va_start(args, format);
  int length = vasprintf(&command, format, args);
  va_end(args);
  if (length < 0 || asprintf(&joined, "unset BXFI_MAP; exec 2>&1; %s", command) < 0) abort();
  FILE *pipe = popen(joined, "r"); // NOLINT(bugprone-command-processor)
  if (!pipe) abort();
  output[fread(output, 1, capacity - 1, pipe)] = '\0';
  while (fgetc(pipe) != EOF) {
  }
  int status = pclose(pipe);
  free(command);
  free(joined);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* Bound but not listening, the socket keeps the port for rank 0. */
static int reserve_port(int *port) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t length = sizeof address;
  int holder = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  cr_assert(holder >= 0 && !bind(holder, (struct sockaddr *)&address, length) &&
            !setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
            !getsockname(holder, (struct sockaddr *)&address, &length));
  *port = ntohs(address.sin_port);
  return holder;
}

static pid_t start_process(const job *j, int orders_fd, int first) {
  char self[PATH_MAX] = "", fd_text[16], first_text[16];
  cr_assert(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
  snprintf(fd_text, sizeof fd_text, "%d", orders_fd);
  snprintf(first_text, sizeof first_text, "%d", first);
  pid_t pid = fork();
  if (pid) return pid;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  unsetenv("BXFI_MAP"); /* it marks a process as one of Criterion's workers */
  /* Ranks that share a GPU wait for each other in kernels. Each needs its own queue, and no late loading. */
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", j->processes ? "4" : "32", 1);
  setenv("CUDA_MODULE_LOADING", "EAGER", 1);
  setenv("WEFT_SOCKET_IFNAME", "lo", 1);
  setenv("WEFT_TIMEOUT_MS", "60000", 1);
  setenv("WEFT_CPU_WARP_SIZE", "4", 1);
  for (size_t i = 0; i < sizeof j->settings / sizeof *j->settings && j->settings[i]; i++)
    putenv((char *)j->settings[i]);
  const char *command[sizeof j->wrapper / sizeof *j->wrapper + 9], **next = command;
  for (const char *const *word = j->wrapper; *word; word++) *next++ = *word;
  if (weft_setting("WEFT_TEST_UNDER")) { /* such as compute-sanitizer, which would not follow Criterion's workers */
    memcpy((void *)next, (const char *[]){"sh", "-c", "exec $WEFT_TEST_UNDER \"$@\"", "sh"}, 4 * sizeof *next);
    next += 4;
  }
  memcpy((void *)next, (const char *[]){self, RANK_FLAG, fd_text, first_text, NULL}, 5 * sizeof *next);
  execvp(command[0], (char **)command);
  _exit(127);
}

static int collect(const job *j, pid_t *pids, int processes) {
  int failure = 0;
  for (int left = processes, ticks = 0; left; ticks++) {
    if (!failure && ticks > JOB_SECONDS * 200) failure = -1;
    for (int i = 0, status; i < processes; i++) {
      if (pids[i] && failure) kill(pids[i], SIGKILL);
      if (!pids[i] || waitpid(pids[i], &status, WNOHANG) != pids[i]) continue;
      pids[i] = 0;
      left--;
      if (failure || status == (i < 64 && j->killed >> i & 1 ? SIGKILL : 0)) continue;
      fprintf(stderr, "process %d of the job ended with wait status %#x\n", i, status);
      failure = status ? status : -1;
    }
    sleep_ms(5);
  }
  return failure;
}

int try_job(job j) {
  cr_assert(j.ranks > 0 && j.ranks <= MOST_TEST_RANKS);
  orders given = {(intptr_t)j.body - (intptr_t)run_ranks, j.ranks, j.argument, j.processes, j.bare, .port = 0};
  cr_assert(!j.domains || strlen(j.domains) == (size_t)j.ranks, "the domains need a character for each rank");
  for (int i = 0; j.domains && i < j.ranks; i++) given.host_ids[i][0] = j.domains[i];
  int holder = reserve_port(&given.port), fd = memfd_create("orders", 0), processes = j.processes ? j.ranks : 1;
  cr_assert(write(fd, &given, sizeof given) == sizeof given);
  pid_t pids[MOST_TEST_RANKS];
  for (int i = 0; i < processes; i++) cr_assert((pids[i] = start_process(&j, fd, i)) > 0);
  int failure = collect(&j, pids, processes);
  close(fd);
  close(holder);
  return failure;
}
