/* NCCL's calls about its own parameters, log and sockets, which only the fall-back has. */
#include "bindings/nccl/fallback.h"

/* A program that asks for encryption must not go on without it, whatever the fall-back could do. */
static ncclResult_t set_encryption(const ncclEncryptionConfig_t *config) {
  REQUIRE(config && config->size >= sizeof *config && config->magic == WEFT_NCCL_MAGIC,
          "the config did not start as NCCL_ENCRYPTION_CONFIG_INITIALIZER");
  if (config->mode == NCCL_ENCRYPTION_MODE_NONE) return ncclSuccess;
  return FAILURE(ncclInvalidUsage, "weft does not encrypt its connections; use an encrypted network, or run on NCCL");
}

ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config) {
  return weft_nccl_report(set_encryption(config));
}

static void call_or_report(void (*function)(void), const char *name) {
  if (function) function();
  else weft_nccl_report(weft_nccl_fallback_missing(name));
}

void ncclResetDebugInit(void) { call_or_report(FALLBACK_FUNCTION(ncclResetDebugInit), __func__); }
void ncclResetDebugInitInternal(void) { call_or_report(FALLBACK_FUNCTION(ncclResetDebugInitInternal), __func__); }
void ncclParamDumpAll(void) { call_or_report(FALLBACK_FUNCTION(ncclParamDumpAll), __func__); }

ncclResult_t ncclParamBind(ncclParamHandle_t *parameter, const char *key) {
  return PASS_ON(ncclParamBind, parameter, key);
}

ncclResult_t ncclParamGetI8(ncclParamHandle_t parameter, int8_t *value) {
  return PASS_ON(ncclParamGetI8, parameter, value);
}

ncclResult_t ncclParamGetI16(ncclParamHandle_t parameter, int16_t *value) {
  return PASS_ON(ncclParamGetI16, parameter, value);
}

ncclResult_t ncclParamGetI32(ncclParamHandle_t parameter, int32_t *value) {
  return PASS_ON(ncclParamGetI32, parameter, value);
}

ncclResult_t ncclParamGetI64(ncclParamHandle_t parameter, int64_t *value) {
  return PASS_ON(ncclParamGetI64, parameter, value);
}

ncclResult_t ncclParamGetU8(ncclParamHandle_t parameter, uint8_t *value) {
  return PASS_ON(ncclParamGetU8, parameter, value);
}

ncclResult_t ncclParamGetU16(ncclParamHandle_t parameter, uint16_t *value) {
  return PASS_ON(ncclParamGetU16, parameter, value);
}

ncclResult_t ncclParamGetU32(ncclParamHandle_t parameter, uint32_t *value) {
  return PASS_ON(ncclParamGetU32, parameter, value);
}

ncclResult_t ncclParamGetU64(ncclParamHandle_t parameter, uint64_t *value) {
  return PASS_ON(ncclParamGetU64, parameter, value);
}

ncclResult_t ncclParamGetStr(ncclParamHandle_t parameter, const char **value) {
  return PASS_ON(ncclParamGetStr, parameter, value);
}

ncclResult_t ncclParamGet(ncclParamHandle_t parameter, void *value, int capacity, int *bytes) {
  return PASS_ON(ncclParamGet, parameter, value, capacity, bytes);
}

ncclResult_t ncclParamGetParameter(const char *key, const char **value, int *bytes) {
  return PASS_ON(ncclParamGetParameter, key, value, bytes);
}

ncclResult_t ncclParamGetAllParameterKeys(const char ***keys, int *count) {
  return PASS_ON(ncclParamGetAllParameterKeys, keys, count);
}
