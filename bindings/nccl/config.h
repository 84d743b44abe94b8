/* A comm's config. */
#pragma once

#include "bindings/nccl/errors.h"

/* Checks a program's config, and brings it to this version. `given` may be NULL, for `inherited`. */
ncclResult_t weft_nccl_config_read(const ncclConfig_t *given, const ncclConfig_t *inherited, ncclConfig_t *config);

/* The most blocks that this rank allows a call, by the config and the variables; INT_MAX if there is no limit. */
weft_status weft_nccl_config_most_blocks(const ncclConfig_t *config, int32_t *blocks);
