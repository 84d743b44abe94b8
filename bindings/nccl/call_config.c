#include "bindings/nccl/call_config.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <weft/algorithm.h>

#include "bindings/nccl/fallback.h"

ncclResult_t weft_nccl_call_config_read(const ncclCollConfig_t *given, call_config *config) {
  REQUIRE(given->size >= offsetof(ncclCollConfig_t, ext) && given->magic == WEFT_NCCL_MAGIC,
          "the collective's config did not start as NCCL_COLLCONFIG_INITIALIZER");
  ncclCollConfig_t *fields = &config->fields;
  *fields = weft_nccl_unset_call_config;
  memcpy(fields, given, MIN(given->size, sizeof *fields));
  REQUIRE(fields->forceAlgSelection == 0 || fields->forceAlgSelection == 1,
          "the config's forceAlgSelection is %d; give 0 or 1", fields->forceAlgSelection);
  int length = snprintf(config->algorithm, sizeof config->algorithm, "%s", fields->algSelection ?: "");
  REQUIRE(length < (int)sizeof config->algorithm, "the config's algSelection may have up to %zu bytes",
          sizeof config->algorithm - 1);
  fields->size = sizeof *fields;
  fields->version = MIN(fields->version, (unsigned)NCCL_VERSION_CODE);
  fields->ext = NULL;
  fields->algSelection = NULL;
  return ncclSuccess;
}

static bool names_own_algorithm(const operation *op) {
  const call_config *config = op->arguments;
  return *config->algorithm && weft_algorithm_find(op->comm->coll, op->call.collective, config->algorithm);
}

static bool insists_on_another(const operation *op) {
  const call_config *config = op->arguments;
  return *config->algorithm && config->fields.forceAlgSelection && !names_own_algorithm(op);
}

ncclResult_t weft_nccl_call_config_route(operation *op) {
  const call_config *config = op->arguments;
  if (!insists_on_another(op)) return ncclSuccess;
  REQUIRE(op->comm->fallback_comm,
          "the config's algSelection is \"%s\", which weft's %s does not have; set forceAlgSelection to 0, or "
          "WEFT_NCCL_LIBRARY to the path of the real NCCL",
          config->algorithm, weft_collective_name(op->call.collective));
  op->forwarded = true;
  return ncclSuccess;
}

/* A choice that fails here is left for the call itself to refuse. */
void weft_nccl_call_config_apply(const operation *op, const weft_call *call, weft_call_options *options) {
  const call_config *config = op->arguments;
  const weft_coll *coll = op->comm->coll;
  uint64_t capture = 0;
  weft_stream_capture(op->stream, &capture);
  weft_call_options asked = *options, chosen;
  asked.captured = capture;
  if (names_own_algorithm(op)) asked.algorithm = config->algorithm;
  if (!config->fields.forceAlgSelection && weft_coll_choice(coll, call, &asked, &chosen) != WEFT_OK)
    asked.algorithm = NULL;
  options->algorithm = asked.algorithm;
  int most = config->fields.maxCTAs;
  if (most > 0 && weft_coll_choice(coll, call, &asked, &chosen) == WEFT_OK && chosen.blocks > most)
    options->blocks = most;
}

/* A library from before these configs can do without all but a selection that is insisted on. */
bool weft_nccl_call_config_for_fallback(const operation *op, ncclCollConfig_t *config) {
  const call_config *given = op->arguments;
  if (!given || (!FALLBACK_FUNCTION(ncclAllReduceConfig) && !insists_on_another(op))) return false;
  *config = given->fields;
  config->launchCompletionEvent = NULL;
  if (*given->algorithm && !names_own_algorithm(op)) config->algSelection = given->algorithm;
  return true;
}

/* Ahead of the kernel, as NCCL does under older CUDA. Behind it, what waits for the event would wait for the peers. */
weft_status weft_nccl_announce_launch(const operation *op) {
  const call_config *config = op->phase == COLLECTIVE ? op->arguments : NULL;
  if (!config || !config->fields.launchCompletionEvent) return WEFT_OK;
  WEFT_ON_DEVICE(op->comm->device);
  return weft_event_record(config->fields.launchCompletionEvent, op->stream);
}
