/* The calls of abi.h. They stand apart from its types, so that a test can declare them again after NCCL's header. */
#pragma once

// NOLINTBEGIN(readability-redundant-declaration)
ncclResult_t ncclGetVersion(int *version);
const char *ncclGetErrorString(ncclResult_t result);
const char *ncclGetLastError(ncclComm_t comm);

ncclResult_t ncclGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config);
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config);
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices);
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *child, ncclConfig_t *config);
ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *child, ncclConfig_t *config,
                            int flags);
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id);
ncclResult_t ncclCommGrow(ncclComm_t parent, int ranks, const ncclUniqueId *id, int rank, ncclComm_t *child,
                          ncclConfig_t *config);

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value);

ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error);
ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank);
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device);
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties);

ncclTeam_t ncclTeamWorld(ncclComm_t comm);
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
ncclTeam_t ncclTeamRail(ncclComm_t comm);
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode);
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm);
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

ncclResult_t ncclMemAlloc(void **pointer, size_t bytes);
ncclResult_t ncclMemFree(void *pointer);
ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **registration);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void *registration);
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window);

ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **pointer);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void **pointer);
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsa_rank, void **pointer);
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void **pointer);

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *factor, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, weft_nccl_stream stream);
ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, weft_nccl_stream stream);
ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, weft_nccl_stream stream);
ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           weft_nccl_stream stream);
ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       weft_nccl_stream stream);
ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           weft_nccl_stream stream);
ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                          weft_nccl_stream stream);
ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        weft_nccl_stream stream);
ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         weft_nccl_stream stream);

ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                              ncclComm_t comm, weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclReduceScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclBroadcastConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclAllGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclAlltoAllConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                                weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                              weft_nccl_stream stream, const ncclCollConfig_t *config);
ncclResult_t ncclScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                               weft_nccl_stream stream, const ncclCollConfig_t *config);

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      weft_nccl_stream stream);
ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, weft_nccl_stream stream);

ncclResult_t ncclPutSignal(const void *in, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                           weft_nccl_stream stream);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm, weft_nccl_stream stream);
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, weft_nccl_stream stream);

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate);

/* Of NCCL's device API, whose structs only the fall-back reads. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t *requirements,
                               ncclDevComm_t *device_comm);
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t *device_comm);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset, ncclMultimemHandle_t multimem,
                                          void **pointer);
ncclResult_t ncclGetMultimemDeviceLeInfo(ncclWindow_t window, size_t offset, uint32_t *endpoint, size_t *at);
ncclResult_t ncclGetCftDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, ncclTeam_t team, uint32_t *endpoint,
                                    size_t *at);
ncclResult_t ncclGetPeerDeviceLeInfo(ncclWindow_t window, size_t offset, int peer, uint32_t *endpoint, size_t *at);
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int barriers, ncclLsaBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement);
ncclResult_t ncclGinBarrierCreateRequirement(ncclComm_t comm, ncclTeam_t team, int barriers,
                                             ncclGinBarrierHandle_t *handle,
                                             ncclDevResourceRequirements_t *requirement);
ncclResult_t ncclGinOutboxCreateRequirement(int blocks, int size_log2, void *handle,
                                            ncclDevResourceRequirements_t *requirement);
ncclResult_t ncclGinInboxA2ACreateRequirement(ncclTeam_t team, int blocks, int size_log2, void *handle,
                                              ncclDevResourceRequirements_t *requirement);
ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle_t *handle,
                                        ncclDevResourceRequirements_t *requirement);
int ncclLLA2ACalcSlots(int elements, int element_bytes);

/* Of the library as a whole. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config);
void ncclResetDebugInit(void);
void ncclResetDebugInitInternal(void);
ncclResult_t ncclParamBind(ncclParamHandle_t *parameter, const char *key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t parameter, int8_t *value);
ncclResult_t ncclParamGetI16(ncclParamHandle_t parameter, int16_t *value);
ncclResult_t ncclParamGetI32(ncclParamHandle_t parameter, int32_t *value);
ncclResult_t ncclParamGetI64(ncclParamHandle_t parameter, int64_t *value);
ncclResult_t ncclParamGetU8(ncclParamHandle_t parameter, uint8_t *value);
ncclResult_t ncclParamGetU16(ncclParamHandle_t parameter, uint16_t *value);
ncclResult_t ncclParamGetU32(ncclParamHandle_t parameter, uint32_t *value);
ncclResult_t ncclParamGetU64(ncclParamHandle_t parameter, uint64_t *value);
ncclResult_t ncclParamGetStr(ncclParamHandle_t parameter, const char **value);
ncclResult_t ncclParamGet(ncclParamHandle_t parameter, void *value, int capacity, int *bytes);
ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *bytes);
ncclResult_t ncclParamGetAllParameterKeys(const char ***keys, int *count);
void ncclParamDumpAll(void);

/* RCCL's own. Counts and offsets are in elements. */
ncclResult_t ncclAllToAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                          weft_nccl_stream stream);
ncclResult_t ncclAllToAllv(const void *in, const size_t *in_counts, const size_t *in_offsets, void *out,
                           const size_t *out_counts, const size_t *out_offsets, ncclDataType_t type, ncclComm_t comm,
                           weft_nccl_stream stream);
// NOLINTEND(readability-redundant-declaration)
