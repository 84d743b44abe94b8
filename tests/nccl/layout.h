/* The numbers of NCCL's binary interface, as whichever header came first has them. */
#pragma once

#include <stddef.h>

typedef struct fact {
  const char *name; /* NULL after the last */
  long value;
} fact;

#define FACT(value) {#value, (long)(value)}
#define FIELD(type, field) FACT(offsetof(type, field)), FACT(sizeof(((type *)0)->field))

#define FACTS                                                                                                          \
  {                                                                                                                    \
    FACT(NCCL_VERSION_CODE), FACT(NCCL_CONFIG_UNDEF_INT), FACT(NCCL_SPLIT_NOCOLOR), FACT(NCCL_SHRINK_ABORT),           \
        FACT(sizeof(ncclUniqueId)), FACT(_Alignof(ncclUniqueId)), FACT(sizeof(ncclComm_t)),                            \
        FACT(sizeof(ncclWindow_t)), FACT(sizeof(ncclResult_t)), FACT(ncclSuccess), FACT(ncclUnhandledCudaError),       \
        FACT(ncclSystemError), FACT(ncclInternalError), FACT(ncclInvalidArgument), FACT(ncclInvalidUsage),             \
        FACT(ncclRemoteError), FACT(ncclInProgress), FACT(sizeof(ncclDataType_t)), FACT(ncclInt8), FACT(ncclUint8),    \
        FACT(ncclInt32), FACT(ncclUint32), FACT(ncclInt64), FACT(ncclUint64), FACT(ncclFloat16), FACT(ncclFloat32),    \
        FACT(ncclFloat64), FACT(ncclBfloat16), FACT(ncclFloat8e4m3), FACT(ncclFloat8e5m2), FACT(ncclNumTypes),         \
        FACT(sizeof(ncclRedOp_t)), FACT(ncclSum), FACT(ncclProd), FACT(ncclMax), FACT(ncclMin), FACT(ncclAvg),         \
        FACT(ncclNumOps), FACT(ncclScalarDevice), FACT(ncclScalarHostImmediate), FACT(sizeof(ncclConfig_t)),           \
        FIELD(ncclConfig_t, size), FIELD(ncclConfig_t, magic), FIELD(ncclConfig_t, version),                           \
        FIELD(ncclConfig_t, blocking), FIELD(ncclConfig_t, cgaClusterSize), FIELD(ncclConfig_t, minCTAs),              \
        FIELD(ncclConfig_t, maxCTAs), FACT(offsetof(ncclConfig_t, netName)), FIELD(ncclConfig_t, splitShare),          \
        FIELD(ncclConfig_t, trafficClass), FACT(offsetof(ncclConfig_t, commName)), FIELD(ncclConfig_t, collnetEnable), \
        FIELD(ncclConfig_t, CTAPolicy), FIELD(ncclConfig_t, shrinkShare), FIELD(ncclConfig_t, nvlsCTAs),               \
        FIELD(ncclConfig_t, nChannelsPerNetPeer), FIELD(ncclConfig_t, nvlinkCentricSched),                             \
        FIELD(ncclConfig_t, graphUsageMode), FIELD(ncclConfig_t, numRmaCtx), FIELD(ncclConfig_t, maxP2pPeers),         \
        FIELD(ncclConfig_t, graphStreamOrdering), FIELD(ncclConfig_t, launchOrderImplicit),                            \
        FIELD(ncclConfig_t, numRmaSig), FIELD(ncclConfig_t, rmaEagerInit), FIELD(ncclConfig_t, hostCftMode),           \
        FIELD(ncclConfig_t, nvlsHostMode), FACT(sizeof(ncclCollConfig_t)), FACT(sizeof(ncclEncryptionConfig_t)),       \
        FACT(sizeof(ncclWaitSignalDesc_t)), FACT(sizeof(ncclTeam_t)), FACT(sizeof(ncclMultimemHandle_t)),              \
        FACT(sizeof(ncclCommProperties_t)), FACT(ncclTimeout), FACT(NCCL_SUSPEND_MEM),                                 \
        FACT(NCCL_ENCRYPTION_MODE_NONE), FACT(ncclNvlsHostModeDisableTransport), FACT(NCCL_CFT_TEAM_FLAT),             \
        FACT(ncclStatGpuMemSuspend), FACT(ncclStatGpuMemSuspended), FACT(ncclStatGpuMemPersist),                       \
        FACT(ncclStatGpuMemTotal), FIELD(ncclCollConfig_t, maxCTAs), FIELD(ncclCollConfig_t, forceAlgSelection),       \
        FACT(offsetof(ncclCollConfig_t, ext)), FACT(offsetof(ncclCollConfig_t, algSelection)),                         \
        FACT(offsetof(ncclCollConfig_t, launchCompletionEvent)), FIELD(ncclEncryptionConfig_t, mode),                  \
        FIELD(ncclWaitSignalDesc_t, opCnt), FIELD(ncclWaitSignalDesc_t, peer), FIELD(ncclWaitSignalDesc_t, sigIdx),    \
        FIELD(ncclWaitSignalDesc_t, ctx), FIELD(ncclTeam_t, nRanks), FIELD(ncclTeam_t, rank),                          \
        FIELD(ncclTeam_t, stride), FIELD(ncclCommProperties_t, rank), FIELD(ncclCommProperties_t, nRanks),             \
        FIELD(ncclCommProperties_t, cudaDev), FIELD(ncclCommProperties_t, nvmlDev),                                    \
        FIELD(ncclCommProperties_t, deviceApiSupport), FIELD(ncclCommProperties_t, multimemSupport),                   \
        FIELD(ncclCommProperties_t, ginType), FIELD(ncclCommProperties_t, nLsaTeams),                                  \
        FIELD(ncclCommProperties_t, hostRmaSupport), FIELD(ncclCommProperties_t, commHash),                            \
        FACT(sizeof(ncclSimInfo_t)), FIELD(ncclSimInfo_t, size), FIELD(ncclSimInfo_t, magic),                          \
        FIELD(ncclSimInfo_t, version), FIELD(ncclSimInfo_t, estimatedTime), {                                          \
      NULL                                                                                                             \
    }                                                                                                                  \
  }

/* NULL if the toolkit has no header of NCCL 2.32.7. */
extern const fact *const toolkit_facts;
extern const void *const toolkit_config, *const toolkit_call_config, *const toolkit_estimate;
