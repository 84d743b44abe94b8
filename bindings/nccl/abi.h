/* The binary interface of NCCL 2.28.9, as far as the drop-in has it. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <weft/types.h>

enum {
  NCCL_VERSION_CODE = 22809,
  NCCL_CONFIG_UNDEF_INT = INT_MIN,
  NCCL_SPLIT_NOCOLOR = -1,
  NCCL_SHRINK_ABORT = 1,
};

typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow *ncclWindow_t;

typedef struct {
  char internal[128];
} ncclUniqueId;

typedef enum {
  ncclSuccess,
  ncclUnhandledCudaError,
  ncclSystemError,
  ncclInternalError,
  ncclInvalidArgument,
  ncclInvalidUsage,
  ncclRemoteError,
  ncclInProgress,
} ncclResult_t;

typedef enum {
  ncclInt8,
  ncclUint8,
  ncclInt32,
  ncclUint32,
  ncclInt64,
  ncclUint64,
  ncclFloat16,
  ncclFloat32,
  ncclFloat64,
  ncclBfloat16,
  ncclFloat8e4m3,
  ncclFloat8e5m2,
  ncclNumTypes,
} ncclDataType_t;

static const weft_type weft_type_of_nccl[] = {
    [ncclInt8] = WEFT_I8,     [ncclUint8] = WEFT_U8,      [ncclInt32] = WEFT_I32,       [ncclUint32] = WEFT_U32,
    [ncclInt64] = WEFT_I64,   [ncclUint64] = WEFT_U64,    [ncclFloat16] = WEFT_F16,     [ncclFloat32] = WEFT_F32,
    [ncclFloat64] = WEFT_F64, [ncclBfloat16] = WEFT_BF16, [ncclFloat8e4m3] = WEFT_E4M3, [ncclFloat8e5m2] = WEFT_E5M2};

/* Operators that are made at run time have further numbers. */
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclNumOps } ncclRedOp_t;

typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;

/* Programs built against other versions pass shorter or longer ones, as `size` tells. */
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare, trafficClass;
  const char *commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
} ncclConfig_t;

static const ncclConfig_t weft_nccl_unset_config = {sizeof(ncclConfig_t),
                                                    0xcafebeef,
                                                    NCCL_VERSION_CODE,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    NULL,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    NULL,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN,
                                                    INT_MIN};

typedef struct {
  size_t size;
  unsigned magic, version;
  float estimatedTime; /* in microseconds */
} ncclSimInfo_t;

static const ncclSimInfo_t weft_nccl_unset_estimate = {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, -1};

typedef void *weft_nccl_stream;

#include "bindings/nccl/abi_calls.h"
