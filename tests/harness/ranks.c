/* The ranks' side of the harness. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/harness/orders.h"

static orders *given;
static __thread int own_index;

void rank_fail(const char *file, int line, const char *format, ...) {
  char message[2048];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  fprintf(stderr, "%s:%d: rank %d: %s\n", file, line, own_index, message);
  _exit(1);
}

void expect_status(const char *file, int line, weft_status got, weft_status wanted, const char *words) {
  if (got == wanted && (!words || strstr(weft_last_error(), words))) return;
  rank_fail(file, line, "wanted %s \"%s\", got %s \"%s\"", weft_status_name(wanted), words ? words : "",
            weft_status_name(got), got == WEFT_OK ? "" : weft_last_error());
}

void sleep_ms(int milliseconds) { usleep(milliseconds * 1000); }

int shared_mappings(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  int count = 0;
  EXPECT(maps);
  for (char line[512]; fgets(line, sizeof line, maps);) count += strstr(line, "memfd:weft") != NULL;
  fclose(maps);
  return count;
}

void meet(rank *r) {
  r->board->arrivals++;
  for (int wanted = ++r->meetings * r->count; r->board->arrivals < wanted;) usleep(200);
}

void await_flag(const rank *r, int value) {
  while (r->board->flag < value) sleep_ms(1);
}

/* The letter of /proc/PID/stat, or 'Z' if the process has gone altogether. */
static char state_of(pid_t pid) {
  char path[32], state = 'Z';
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "r");
  if (file && fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = 'Z';
  if (file) fclose(file);
  return state;
}

void await_stop(pid_t pid) {
  while (state_of(pid) != 'T') sleep_ms(1);
}

void await_exit(pid_t pid) {
  while (state_of(pid) != 'Z') sleep_ms(1);
}

weft_status await_failure(weft_comm *comm) {
  for (int waited_ms = 0; waited_ms < 30000 && weft_comm_status(comm) == WEFT_OK; waited_ms++) sleep_ms(1);
  return weft_comm_status(comm);
}

void upload(const rank *r, void *device, const void *host, size_t bytes) {
  OK(weft_memcpy(device, host, bytes, r->stream));
  OK(weft_stream_synchronize(r->stream));
}

/* A copy to pageable memory that had to wait for a kernel could hold up other ranks of the process meanwhile. */
void download(const rank *r, void *host, const void *device, size_t bytes) {
  OK(weft_stream_synchronize(r->stream));
  upload(r, host, device, bytes);
}

uint64_t word_at(const rank *r, const void *device) {
  uint64_t word;
  download(r, &word, device, sizeof word);
  return word;
}

int warp_size(const rank *r) {
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  return device.warp_size;
}

static void *run_rank(void *argument) {
  rank *r = argument;
  char address[32];
  own_index = r->index;
  snprintf(address, sizeof address, "127.0.0.1:%d", given->port);
  r->options = (weft_options){sizeof r->options, r->index, r->count, .address = address, .secret = "the tests' secret"};
  if (*given->host_ids[r->index]) r->options.host_id = given->host_ids[r->index];
  r->board->pids[r->index] = getpid();
  if (!given->bare) {
    int devices;
    OK(weft_device_count(&devices));
    OK(weft_device_set(r->index % devices));
    OK(weft_stream_create(&r->stream));
    OK(weft_comm_create(&r->options, &r->comm));
  }
  ((void (*)(rank *))((intptr_t)run_ranks + given->body))(r);
  if (!given->processes) meet(r); /* freeing can wait for the whole GPU, and so for other threads' kernels */
  weft_comm_destroy(r->comm);
  weft_stream_destroy(r->stream);
  return NULL;
}

void run_ranks(int orders_fd, int first) {
  given = mmap(NULL, sizeof *given, PROT_READ | PROT_WRITE, MAP_SHARED, orders_fd, 0);
  EXPECT(given != MAP_FAILED);
  rank ranks[MOST_TEST_RANKS];
  pthread_t threads[MOST_TEST_RANKS];
  int count = given->ranks;
  for (int i = 0; i < count; i++) ranks[i] = (rank){i, count, given->argument, .board = &given->board};
  if (given->processes) {
    run_rank(&ranks[first]);
    return;
  }
  struct rlimit files; /* both ends of every rank's sockets are in this process */
  EXPECT(!getrlimit(RLIMIT_NOFILE, &files) &&
         !setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}));
  for (int i = 0; i < count; i++) EXPECT(pthread_create(&threads[i], NULL, run_rank, &ranks[i]) == 0);
  for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
