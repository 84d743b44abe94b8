/* The binary interface of NCCL 2.32.7. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <weft/types.h>

#include "bindings/nccl/abi_device.h"

#define WEFT_NCCL_MAGIC 0xcafebeef

enum {
  NCCL_VERSION_CODE = 23207,
  NCCL_CONFIG_UNDEF_INT = INT_MIN,
  NCCL_SPLIT_NOCOLOR = -1,
  NCCL_SHRINK_ABORT = 1,
  NCCL_SUSPEND_MEM = 1,
  NCCL_ENCRYPTION_MODE_NONE = 0,
  ncclNvlsHostModeDisableTransport = 1,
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
  ncclTimeout,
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
  int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering;
  int launchOrderImplicit, numRmaSig, rmaEagerInit, hostCftMode, nvlsHostMode;
} ncclConfig_t;

static const ncclConfig_t weft_nccl_unset_config = {sizeof(ncclConfig_t),
                                                    WEFT_NCCL_MAGIC,
                                                    NCCL_VERSION_CODE,
                                                    .blocking = INT_MIN,
                                                    .cgaClusterSize = INT_MIN,
                                                    .minCTAs = INT_MIN,
                                                    .maxCTAs = INT_MIN,
                                                    .splitShare = INT_MIN,
                                                    .trafficClass = INT_MIN,
                                                    .collnetEnable = INT_MIN,
                                                    .CTAPolicy = INT_MIN,
                                                    .shrinkShare = INT_MIN,
                                                    .nvlsCTAs = INT_MIN,
                                                    .nChannelsPerNetPeer = INT_MIN,
                                                    .nvlinkCentricSched = INT_MIN,
                                                    .graphUsageMode = INT_MIN,
                                                    .numRmaCtx = INT_MIN,
                                                    .maxP2pPeers = INT_MIN,
                                                    .graphStreamOrdering = INT_MIN,
                                                    .launchOrderImplicit = INT_MIN,
                                                    .numRmaSig = INT_MIN,
                                                    .rmaEagerInit = INT_MIN,
                                                    .hostCftMode = INT_MIN,
                                                    .nvlsHostMode = INT_MIN};

/* The same goes for the config of one collective. */
typedef struct {
  size_t size;
  unsigned magic, version;
  void *ext;
  int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
  const char *algSelection;
  int forceAlgSelection, CTAPolicy;
  uint64_t userProfilerTag;
  void *launchCompletionEvent;
} ncclCollConfig_t;

static const ncclCollConfig_t weft_nccl_unset_call_config = {
    sizeof(ncclCollConfig_t),  WEFT_NCCL_MAGIC,        NCCL_VERSION_CODE,
    .minCTAs = INT_MIN,        .maxCTAs = INT_MIN,     .nvlsCTAs = INT_MIN,
    .cgaClusterSize = INT_MIN, .forceAlgSelection = 1, .CTAPolicy = INT_MIN};

typedef struct {
  size_t size;
  unsigned magic, version;
  int mode;
  const char *psk;
} ncclEncryptionConfig_t;

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

typedef enum {
  ncclStatGpuMemSuspend,
  ncclStatGpuMemSuspended,
  ncclStatGpuMemPersist,
  ncclStatGpuMemTotal,
} ncclCommMemStat_t;

typedef struct ncclParamHandle *ncclParamHandle_t;

typedef struct {
  size_t size;
  unsigned magic, version;
  float estimatedTime; /* in microseconds */
} ncclSimInfo_t;

static const ncclSimInfo_t weft_nccl_unset_estimate = {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, -1};

typedef void *weft_nccl_stream;

#include "bindings/nccl/abi_calls.h"
