/* Loading the fall-back, and making comms in it. */
#include "bindings/nccl/fallback.h"

#include <dlfcn.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static outcome loading;
static bool is_itself;
static void *opened;

/* The library calls its own functions by their public names, which would otherwise be the drop-in's. It is never
 * closed, as its threads and exit handlers outlive its comms. */
static ncclResult_t open_library(const char *path) {
  void *earlier = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  void *library = earlier ?: dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  if (!library) return FAILURE(ncclSystemError, "cannot load WEFT_NCCL_LIBRARY: %s", dlerror());
  REQUIRE(dlsym(library, "ncclGetLastError"), "WEFT_NCCL_LIBRARY, %s, is not NCCL or RCCL 2.14 or later", path);
  is_itself = dlsym(library, "ncclGetErrorString") == (void *)ncclGetErrorString;
  REQUIRE(
      is_itself || !earlier,
      "the program has already loaded WEFT_NCCL_LIBRARY, %s, whose own calls would now reach weft; set the variable "
      "before the program starts, or name a copy of the file",
      path);
  if (is_itself) weft_log(WEFT_LOG_WARN, "WEFT_NCCL_LIBRARY, %s, is this very library, which serves every call", path);
  else opened = library;
  return ncclSuccess;
}

static void load(void) {
  const char *path = weft_setting("WEFT_NCCL_LIBRARY");
  if (path) weft_nccl_keep(&loading, open_library(path));
}

/* PyTorch opens its NCCL when it is imported, and only the first to open a file decides how its calls bind. */
__attribute__((constructor)) static void load_before_the_program(void) {
  if (weft_setting("WEFT_NCCL_LIBRARY")) pthread_once(&once, load);
}

ncclResult_t weft_nccl_fallback_load(bool *loaded) {
  pthread_once(&once, load);
  *loaded = opened;
  return weft_nccl_recall(&loading);
}

/* RCCL's ncclAllToAll has the arguments of NCCL's ncclAlltoAll. */
void *weft_nccl_fallback_find(const char *name) {
  pthread_once(&once, load);
  if (!opened) return NULL;
  return dlsym(opened, name) ?: strcmp(name, "ncclAlltoAll") ? NULL : dlsym(opened, "ncclAllToAll");
}

ncclResult_t weft_nccl_fallback_missing(const char *name) {
  TRY(weft_nccl_recall(&loading));
  return opened ? FAILURE(ncclInvalidUsage, "WEFT_NCCL_LIBRARY has no %s; name a later version", name)
                : weft_nccl_lacks(name);
}

static bool is_word(const char *text, size_t length, const char *word) {
  return length == strlen(word) && !strncasecmp(text, word, length);
}

static unsigned bits_of(const char *name, size_t length) {
  for (weft_collective c = 0; c < WEFT_BARRIER; c++)
    if (is_word(name, length, weft_collective_name(c))) return 1U << c;
  if (is_word(name, length, "put_signal")) return 1U << PUTS;
  return is_word(name, length, "sendrecv") ? 1U << MESSAGES : is_word(name, length, "all") ? ~0U : 0;
}

ncclResult_t weft_nccl_fallback_read(unsigned *forwarded, bool *loaded) {
  TRY(weft_nccl_fallback_load(loaded));
  *forwarded = 0;
  const char *list = is_itself ? NULL : weft_setting("WEFT_NCCL_FORWARD");
  REQUIRE(!list || *loaded, "WEFT_NCCL_FORWARD needs WEFT_NCCL_LIBRARY, the path of the library to forward to");
  for (const char *name = list; name && *(name += strspn(name, ", ")); name += strcspn(name, ", ")) {
    size_t length = strcspn(name, ", ");
    REQUIRE(bits_of(name, length),
            "WEFT_NCCL_FORWARD names \"%.*s\"; write all, or some of allreduce, allgather, reduce_scatter, broadcast, "
            "reduce, gather, scatter, alltoall, sendrecv and put_signal",
            (int)length, name);
    *forwarded |= bits_of(name, length);
  }
  return ncclSuccess;
}

ncclResult_t weft_nccl_lacks(const char *what) {
  return FAILURE(ncclInvalidUsage, "weft does not have %s; set WEFT_NCCL_LIBRARY to the path of the real NCCL or RCCL",
                 what);
}

ncclResult_t weft_nccl_fallback_result(const char *name, ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return result;
  return FAILURE(result, "%s of WEFT_NCCL_LIBRARY has failed: %s", name, FALLBACK_FUNCTION(ncclGetLastError)(NULL));
}

/* A watchdog asks while other threads abort, and an abort frees the fall-back comm. */
ncclResult_t weft_nccl_fallback_state(ncclComm_t comm) {
  ncclResult_t state = ncclSuccess;
  pthread_mutex_lock(&comm->lock);
  ncclResult_t asked = comm->fallback_comm ? FALLBACK(ncclCommGetAsyncError, comm->fallback_comm, &state) : ncclSuccess;
  pthread_mutex_unlock(&comm->lock);
  TRY(asked);
  return weft_nccl_fallback_result("a comm", state);
}

/* A fall-back comm blocks, unless NCCL_COMM_BLOCKING overrides that. */
ncclResult_t weft_nccl_fallback_await(ncclComm_t comm, ncclResult_t result) {
  while (result == ncclInProgress && (result = weft_nccl_fallback_state(comm)) == ncclInProgress) usleep(50);
  return result;
}

/* A child's fall-back comm is made afresh too, so it needs nothing of a parent's that has failed. */
ncclResult_t weft_nccl_fallback_create(ncclComm_t comm) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm->comm);
  int rank = weft_comm_rank(comm->comm);
  ncclUniqueId id = {{0}};
  TRY_WEFT(
      weft_bootstrap_agree(bootstrap, rank || FALLBACK(ncclGetUniqueId, &id) == ncclSuccess ? WEFT_OK : WEFT_SYSTEM));
  TRY_WEFT(weft_bootstrap_broadcast(bootstrap, &id, sizeof id, 0));
  ncclConfig_t config = comm->config;
  config.blocking = 1;
  ncclComm_t fallback_comm = NULL;
  ncclResult_t result =
      FALLBACK(ncclCommInitRankConfig, &fallback_comm, weft_comm_ranks(comm->comm), id, rank, &config);
  comm->fallback_comm = fallback_comm;
  return weft_nccl_fallback_await(comm, result);
}
