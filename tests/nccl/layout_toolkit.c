#include "tests/nccl/layout.h"

#if __has_include(<vendor/nccl.h>)
#include <vendor/nccl.h>
#endif

#if defined(NCCL_VERSION_CODE) && NCCL_VERSION_CODE == 23207
#include <nccl_device/host.h>
#include <nccl_device/impl/core__funcs.h>
#undef ncclResetDebugInit

/* A call that the drop-in declares differently does not compile. */
typedef cudaStream_t weft_nccl_stream;
#include "bindings/nccl/abi_calls.h"

const fact *const toolkit_facts = (const fact[])FACTS;
const void *const toolkit_config = &(const ncclConfig_t)NCCL_CONFIG_INITIALIZER;
const void *const toolkit_call_config = &(const ncclCollConfig_t)NCCL_COLLCONFIG_INITIALIZER;
const void *const toolkit_estimate = &(const ncclSimInfo_t)NCCL_SIM_INFO_INITIALIZER;
#else
const fact *const toolkit_facts = NULL;
const void *const toolkit_config = NULL, *const toolkit_call_config = NULL, *const toolkit_estimate = NULL;
#endif
