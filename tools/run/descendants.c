/* Reaching every process of a job, whatever group or session it has made. */
#include <dirent.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tools/cli/process.h"
#include "tools/run/run.h"

/* The numbers in another PID namespace's /proc would name the wrong processes. */
static DIR *open_processes(void) {
  char self[16] = "";
  return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid() ? opendir("/proc")
                                                                                                 : NULL;
}

bool signal_descendants(int number, pid_t spared) {
  bool any = false;
  pid_t self = getpid();
  DIR *processes = open_processes();
  if (!processes) return false;
  for (const struct dirent *entry; (entry = readdir(processes));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid != self && descends(pid, &self, 1) && getpgid(pid) != spared) any |= !kill(pid, number);
  }
  closedir(processes);
  return any;
}

/* A process may fork while the list is read. Its child then becomes this one's, and is found in the next round. */
void kill_descendants(void) {
  for (;; usleep(10000)) {
    pid_t pid;
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0) {
    }
    if (pid < 0 || !signal_descendants(SIGKILL, -1)) return;
  }
}
