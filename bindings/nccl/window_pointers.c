/* Addresses in windows, for the program's own kernels. */
#include <weft/window.h>

#include "bindings/nccl/fallback.h"

typedef struct search {
  resource window;
  ncclComm_t *owner;
} search;

static void look_in(ncclComm_t comm, void *context) {
  search *s = context;
  if (!*s->owner && weft_nccl_resource_read(comm, &s->window)) *s->owner = weft_nccl_comm_hold(comm);
}

typedef enum target { PEER, LSA_PEER, MULTIMEM } target;

static ncclResult_t ask_fallback(ncclWindow_t window, size_t offset, target kind, int rank, void **pointer) {
  if (kind == PEER) return FALLBACK(ncclGetPeerDevicePointer, window, offset, rank, pointer);
  if (kind == LSA_PEER) return FALLBACK(ncclGetLsaDevicePointer, window, offset, rank, pointer);
  return FALLBACK(ncclGetLsaMultimemDevicePointer, window, offset, pointer);
}

/* As in NCCL, what cannot be reached has the address NULL. */
static ncclResult_t locate(ncclWindow_t window, size_t offset, target kind, int rank, void **pointer) {
  REQUIRE(pointer, "a question about a window needs a place for the address");
  __attribute__((cleanup(weft_nccl_comm_release_scoped))) ncclComm_t comm = NULL;
  search s = {{WINDOW, (uintptr_t)window}, &comm};
  if (window) weft_nccl_comm_each(look_in, &s);
  REQUIRE(comm, "%p is not a window of any comm", (void *)window);
  if (!s.window.window) return ask_fallback(window, offset, kind, rank, pointer);

  int own = weft_comm_rank(comm->comm);
  ncclTeam_t team = kind == LSA_PEER ? weft_nccl_lsa_team(comm) : (ncclTeam_t){weft_comm_ranks(comm->comm), own};
  if (kind == MULTIMEM) rank = own;
  REQUIRE(rank >= 0 && rank < team.nRanks, "there is no rank %d of %d", rank, team.nRanks);
  weft_span part = weft_window_span(s.window.window, own - team.rank + rank);
  REQUIRE(!part.base || offset < part.bytes, "the offset is %zu, but that part of the window has %zu bytes", offset,
          (size_t)part.bytes);
  char *base = kind == MULTIMEM ? weft_window_multicast(s.window.window) : part.base;
  *pointer = base ? base + offset : NULL;
  return ncclSuccess;
}

ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer) {
  return weft_nccl_report(locate(window, offset, PEER, peer, pointer));
}

ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsa_rank, void **pointer) {
  return weft_nccl_report(locate(window, offset, LSA_PEER, lsa_rank, pointer));
}

ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **pointer) {
  return weft_nccl_report(locate(window, offset, MULTIMEM, 0, pointer));
}

/* Memory that could not be shared has the window NULL, and NCCL answers that with NULL. */
static ncclResult_t find_buffer(ncclComm_t handle, ncclWindow_t window, void **pointer) {
  REQUIRE(pointer, "ncclWinGetUserPtr needs a place for the address");
  HOLD(comm, handle);
  resource t = {WINDOW, (uintptr_t)window};
  REQUIRE(!window || weft_nccl_resource_read(comm, &t), "%p is not a window of this comm", (void *)window);
  *pointer = t.buffer;
  return ncclSuccess;
}

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **pointer) {
  return weft_nccl_report(find_buffer(comm, window, pointer));
}
