#include "runtime/transport/poller.h"

#include <sched.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

#include "runtime/gpu/gpu.h"

enum { SELFISH_NS = 10000, SPIN_US = 2000, NAP_SHARE = 64, SHORTEST_NAP_NS = 20000, LONGEST_NAP_NS = 2000000 };

#define SECOND_NS INT64_C(1000000000)

void weft_thread_confine(pthread_t thread, const char *list_path) {
  char list[4096] = "";
  FILE *file = fopen(list_path, "re");
  if (!file) return;
  bool read = fgets(list, sizeof list, file);
  fclose(file);
  cpu_set_t allowed, near;
  if (!read || pthread_getaffinity_np(thread, sizeof allowed, &allowed)) return;
  CPU_ZERO(&near);
  for (char *at = list; *at >= '0' && *at <= '9'; at += *at == ',') {
    unsigned long cpu = strtoul(at, &at, 10), last = *at == '-' ? strtoul(at + 1, &at, 10) : cpu;
    for (; cpu <= last && cpu < CPU_SETSIZE; cpu++)
      if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &near);
  }
  if (CPU_COUNT(&near)) pthread_setaffinity_np(thread, sizeof near, &near);
}

weft_status weft_poller_start(int device, const char *name, pthread_t *thread, void *(*run)(void *), void *argument) {
  char address[WEFT_PCI_ADDRESS_BYTES], path[sizeof address + 64];
  WEFT_TRY(weft_gpu_pci_address(device, address));
  WEFT_TRY(weft_thread_start(thread, run, argument));
  pthread_setname_np(*thread, name);
  snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/local_cpulist", address);
  if (*address) weft_thread_confine(*thread, path);
  return WEFT_OK;
}

weft_status weft_idle_create(weft_idle *idle) {
  int64_t spin_us = SPIN_US;
  WEFT_TRY(weft_setting_number("WEFT_PROXY_SPIN_US", 0, INT64_MAX / 1000, &spin_us));
  *idle = (weft_idle){spin_us * 1000, 0};
  return WEFT_OK;
}

static struct timespec as_timespec(int64_t ns) { return (struct timespec){ns / SECOND_NS, ns % SECOND_NS}; }

void weft_idle_rest(weft_idle *idle, sem_t *bell) {
  int64_t now = weft_now_ns();
  if (!idle->since_ns) idle->since_ns = now;
  int64_t idle_ns = now - idle->since_ns;
  if (idle_ns < idle->spin_ns) {
    if (idle_ns >= SELFISH_NS) sched_yield(); /* whoever is to bring the work may be waiting for this CPU */
    return;
  }
  int64_t nap_ns = MIN(MAX(idle_ns / NAP_SHARE, SHORTEST_NAP_NS), LONGEST_NAP_NS);
  struct timespec time = as_timespec(now + nap_ns);
  if (!bell) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &time, NULL);
  else if (sem_clockwait(bell, CLOCK_MONOTONIC, &time) == 0) idle->since_ns = 0;
}

void weft_bell_ring(sem_t *bell) {
  int rung;
  if (sem_getvalue(bell, &rung) == 0 && rung <= 0) sem_post(bell);
}
