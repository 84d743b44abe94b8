/* NCCL's device API, which only the fall-back has. */
#include <sys/param.h>

#include "bindings/nccl/fallback.h"

static ncclResult_t check_device_api(ncclComm_t comm) {
  TRY(weft_nccl_comm_ready(comm));
  return comm->fallback_comm ? weft_nccl_share_group() : weft_nccl_lacks("NCCL's device API");
}

/* These are passed on at once, since only the fall-back can copy their arguments. */
static ncclResult_t create_device_comm(ncclComm_t handle, const ncclDevCommRequirements_t *requirements,
                                       ncclDevComm_t *device_comm) {
  HOLD(comm, handle);
  TRY(check_device_api(comm));
  return weft_nccl_fallback_await(comm, FALLBACK(ncclDevCommCreate, comm->fallback_comm, requirements, device_comm));
}

static ncclResult_t destroy_device_comm(ncclComm_t handle, const ncclDevComm_t *device_comm) {
  HOLD(comm, handle);
  TRY(check_device_api(comm));
  return weft_nccl_fallback_await(comm, FALLBACK(ncclDevCommDestroy, comm->fallback_comm, device_comm));
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *requirements,
                               ncclDevComm_t *device_comm) {
  return weft_nccl_answer(create_device_comm(comm, requirements, device_comm));
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *device_comm) {
  return weft_nccl_answer(destroy_device_comm(comm, device_comm));
}

static ncclResult_t require_gin_barriers(ncclComm_t handle, ncclTeam_t team, int barriers, ncclGinBarrierHandle_t *made,
                                         ncclDevResourceRequirements_t *requirement) {
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  return FALLBACK(ncclGinBarrierCreateRequirement, comm->fallback_comm, team, barriers, made, requirement);
}

ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int barriers,
                                             ncclGinBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement) {
  return weft_nccl_report(require_gin_barriers(comm, team, barriers, handle, requirement));
}

/* A slot holds 8 bytes. This call has no way to be refused. */
int ncclLLA2ACalcSlots(int elements, int element_bytes) {
  __auto_type theirs = FALLBACK_FUNCTION(ncclLLA2ACalcSlots);
  return theirs ? theirs(elements, element_bytes) : elements * howmany(element_bytes, 8);
}

/* The rest take no comm. With a fall-back, the program's windows are that library's own. */

ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset, ncclMultimemHandle_t multimem,
                                          void **pointer) {
  return PASS_ON(ncclGetMultimemDevicePointer, window, offset, multimem, pointer);
}

ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, uint32_t *endpoint, size_t *at) {
  return PASS_ON(ncclGetMultimemDeviceLeInfo, window, offset, endpoint, at);
}

ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team, uint32_t *endpoint,
                                    size_t *at) {
  return PASS_ON(ncclGetCftDeviceLeInfo, window, offset, peer, team, endpoint, at);
}

ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, uint32_t *endpoint, size_t *at) {
  return PASS_ON(ncclGetPeerDeviceLeInfo, window, offset, peer, endpoint, at);
}

ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int barriers, ncclLsaBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement) {
  return PASS_ON(ncclLsaBarrierCreateRequirement, team, barriers, handle, requirement);
}

ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int size_log2, void *handle,
                                            ncclDevResourceRequirements_t *requirement) {
  return PASS_ON(ncclGinOutboxCreateRequirement, blocks, size_log2, handle, requirement);
}

ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int blocks, int size_log2, void *handle,
                                              ncclDevResourceRequirements_t *requirement) {
  return PASS_ON(ncclGinInboxA2ACreateRequirement, team, blocks, size_log2, handle, requirement);
}

ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *handle,
                                        ncclDevResourceRequirements_t *requirement) {
  return PASS_ON(ncclLLA2ACreateRequirement, blocks, slots, handle, requirement);
}
