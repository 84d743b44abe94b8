/* NCCL's device API, which only the fall-back has. */
#include "bindings/nccl/fallback.h"

static ncclResult_t check_device_api(ncclComm_t comm) {
  TRY(weft_nccl_comm_ready(comm));
  return comm->fallback_comm ? weft_nccl_share_group() : weft_nccl_lacks("NCCL's device API");
}

/* These are passed on at once, since only the fall-back can copy their arguments. */
static ncclResult_t create_device_comm(ncclComm_t handle, const void *requirements, void *device_comm) {
  HOLD(comm, handle);
  TRY(check_device_api(comm));
  return weft_nccl_fallback_await(comm, FALLBACK(ncclDevCommCreate, comm->fallback_comm, requirements, device_comm));
}

static ncclResult_t destroy_device_comm(ncclComm_t handle, const void *device_comm) {
  HOLD(comm, handle);
  TRY(check_device_api(comm));
  return weft_nccl_fallback_await(comm, FALLBACK(ncclDevCommDestroy, comm->fallback_comm, device_comm));
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void *requirements, void *device_comm) {
  return weft_nccl_answer(create_device_comm(comm, requirements, device_comm));
}

ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const void *device_comm) {
  return weft_nccl_answer(destroy_device_comm(comm, device_comm));
}
