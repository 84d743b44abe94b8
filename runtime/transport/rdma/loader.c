#include "runtime/transport/rdma/loader.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

struct weft_verbs weft_verbs;
struct weft_mlx5 weft_mlx5;
struct weft_gdrcopy weft_gdrcopy;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static char verbs_lack[WEFT_MESSAGE_BYTES / 2];

#define FIND(table, name) (*(void **)&(table).name = dlsym(library, #name))
#define AND_FIND_VERB(name) &&FIND(weft_verbs, name)

static void load_mlx5(void) {
  void *library = dlopen("libmlx5.so.1", RTLD_NOW);
  struct weft_mlx5 calls;
  if (library && FIND(calls, mlx5dv_is_supported) && FIND(calls, mlx5dv_get_data_direct_sysfs_path) &&
      FIND(calls, mlx5dv_reg_dmabuf_mr))
    weft_mlx5 = calls;
}

static void load_gdrcopy(void) {
  void *library = dlopen("libgdrapi.so.2", RTLD_NOW);
  struct weft_gdrcopy calls;
  if (library && FIND(calls, gdr_open) && FIND(calls, gdr_close) && FIND(calls, gdr_pin_buffer) &&
      FIND(calls, gdr_unpin_buffer) && FIND(calls, gdr_map) && FIND(calls, gdr_unmap))
    weft_gdrcopy = calls;
}

static void load(void) {
  void *library = dlopen(weft_setting("WEFT_RDMA_LIBRARY") ?: "libibverbs.so.1", RTLD_NOW);
  if (!(library WEFT_VERBS_CALLS(AND_FIND_VERB))) {
    snprintf(verbs_lack, sizeof verbs_lack, "%s", dlerror());
    return;
  }
  /* On older kernels a fork would otherwise move the queues' pages from under the NIC. It fails only if the program
   * has registered memory already, and so has made that choice itself. */
  weft_verbs.ibv_fork_init();
  load_mlx5();
  load_gdrcopy();
}

weft_status weft_verbs_load(void) {
  pthread_once(&once, load);
  if (!*verbs_lack) return WEFT_OK;
  return WEFT_ERROR(weft_setting("WEFT_RDMA_LIBRARY") ? WEFT_INVALID : WEFT_UNSUPPORTED,
                    "cannot load libibverbs (%s); install rdma-core 34 or later, or set WEFT_RDMA_LIBRARY to its path",
                    verbs_lack);
}
