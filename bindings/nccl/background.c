/* Work that outlasts the call that asked for it. */
#include "bindings/nccl/background.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { LAST_CHANCE_MS = 2000 };

typedef struct task {
  void (*work)(void *argument);
  void *argument;
} task;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static atomic_int running;
static atomic_bool exiting;

static void await_tasks(void) {
  exiting = true;
  for (int waited_ms = 0; running && waited_ms < LAST_CHANCE_MS; waited_ms++) usleep(1000);
}

static void forget_in_child(void) { running = 0; }

/* This comes after the GPU runtime has started, so the handler runs before that shuts down under a task. */
static void watch_exit(void) {
  atexit(await_tasks);
  pthread_atfork(NULL, NULL, forget_in_child);
}

void weft_nccl_expect_background(void) { pthread_once(&once, watch_exit); }
bool weft_nccl_is_exiting(void) { return exiting; }

static void *run(void *argument) {
  task *c = argument;
  c->work(c->argument);
  free(c);
  running--;
  return NULL;
}

ncclResult_t weft_nccl_in_background(void (*work)(void *argument), void *argument) {
  task *c = malloc(sizeof *c);
  if (!c) return OUT_OF_MEMORY;
  *c = (task){work, argument};
  weft_nccl_expect_background();
  pthread_t thread;
  running++;
  weft_status status = weft_thread_start(&thread, run, c);
  if (status == WEFT_OK) return pthread_detach(thread), ncclSuccess;
  running--;
  free(c);
  return weft_nccl_result(status);
}
