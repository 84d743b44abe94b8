/* Ranges for ROCTx, if the program or a profiler has loaded it. */
#include <dlfcn.h>

#include "runtime/gpu/gpu.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int (*push)(const char *name);
static int (*pop)(void);

static void find_calls(void) {
  *(void **)&push = dlsym(RTLD_DEFAULT, "roctxRangePushA");
  *(void **)&pop = dlsym(RTLD_DEFAULT, "roctxRangePop");
}

void weft_gpu_range_push(const char *name) {
  pthread_once(&once, find_calls);
  if (push && pop) push(name);
}

void weft_gpu_range_pop(void) {
  if (push && pop) pop();
}
