/* The config of one collective. */
#pragma once

#include "bindings/nccl/batch.h"

/* It has no pointer into the program's memory, since a group may outlast that. */
typedef struct call_config {
  ncclCollConfig_t fields;
  char algorithm[256]; /* the algSelection, or empty */
} call_config;

ncclResult_t weft_nccl_call_config_read(const ncclCollConfig_t *given, call_config *config);

/* For an operation that has a config. If that insists on an algorithm of NCCL's, the fall-back gets the call. */
ncclResult_t weft_nccl_call_config_route(operation *op);

/* For the same: sets the algorithm and the blocks of `options`. */
void weft_nccl_call_config_apply(const operation *op, const weft_call *call, weft_call_options *options);

/* Returns false if the fall-back is to get the call with no config. */
bool weft_nccl_call_config_for_fallback(const operation *op, ncclCollConfig_t *config);

/* Records the config's launchCompletionEvent, if the operation has one. */
weft_status weft_nccl_announce_launch(const operation *op);
