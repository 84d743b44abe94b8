/* What every new comm gets, however its ranks have met. */
#include "bindings/nccl/init_comm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/random.h>
#include <weft/binding.h>
#include <weft/nccl.h>
#include <weft/plan.h>

#include "bindings/nccl/config.h"
#include "bindings/nccl/fallback.h"
#include "bindings/nccl/settings.h"
#include "bindings/nccl/signals.h"
#include "bindings/nccl/variables.h"

#pragma weak weft_nccl_extend

typedef struct terms {
  uint64_t comm_id;
  int32_t max_blocks, contexts, signals;
  uint32_t forwarded, has_fallback, unused;
} terms;

static int one_if_unset(int field) { return field == NCCL_CONFIG_UNDEF_INT ? 1 : field; }

static weft_status prepare_locally(ncclComm_t comm, terms *mine) {
  bool has_fallback;
  if (weft_nccl_fallback_read(&comm->forwarded, &has_fallback) != ncclSuccess) return WEFT_INVALID;
  *mine = (terms){
      0, 0, one_if_unset(comm->config.numRmaCtx), one_if_unset(comm->config.numRmaSig), comm->forwarded, has_fallback};
  WEFT_TRY(weft_nccl_config_most_blocks(&comm->config, &mine->max_blocks));
  comm->registers = weft_nccl_number("NCCL_LOCAL_REGISTER", 1);
  if (getentropy(&mine->comm_id, sizeof mine->comm_id)) return WEFT_ERROR(WEFT_SYSTEM, "cannot draw a number: %m");
  weft_device_info device;
  WEFT_TRY(weft_device_describe(comm->device, &device));
  comm->fnuz = !strncmp(device.architecture, "gfx94", strlen("gfx94")); /* as RCCL reads FP8 there */
  WEFT_TRY(weft_nccl_signals_load());
  return weft_event_create(&comm->junction);
}

/* As in NCCL, the lowest limit on blocks holds for all. Each rank gets the signals that any has asked for. */
static weft_status agree_on_terms(const terms *all, int ranks, terms *agreed) {
  *agreed = all[0];
  for (int r = 1; r < ranks; r++) {
    if (all[r].forwarded != agreed->forwarded || all[r].has_fallback != agreed->has_fallback)
      return WEFT_ERROR(WEFT_MISMATCH,
                        "ranks 0 and %d differ in WEFT_NCCL_LIBRARY or WEFT_NCCL_FORWARD; give every rank the same", r);
    agreed->max_blocks = MIN(agreed->max_blocks, all[r].max_blocks);
    agreed->contexts = MAX(agreed->contexts, all[r].contexts);
    agreed->signals = MAX(agreed->signals, all[r].signals);
  }
  return WEFT_OK;
}

static weft_status negotiate(ncclComm_t comm, terms *agreed) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm->comm);
  int ranks = weft_comm_ranks(comm->comm);
  terms mine = {0};
  WEFT_SCOPED terms *all = calloc(ranks, sizeof *all);
  WEFT_TRY(weft_vote(bootstrap, all ? prepare_locally(comm, &mine) : weft_not_ok(weft_system_error("list the ranks"))));
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &mine, all, sizeof mine));
  return agree_on_terms(all, ranks, agreed);
}

static weft_status extend(weft_coll *coll) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(weft_coll_comm(coll));
  return weft_nccl_extend ? weft_bootstrap_agree(bootstrap, weft_nccl_extend(coll)) : WEFT_OK;
}

ncclResult_t weft_nccl_init_comm(ncclComm_t comm, weft_comm *made) {
  weft_nccl_comm_watch(comm, made);
  terms agreed = {0};
  TRY_WEFT(negotiate(comm, &agreed));
  comm->comm_id = agreed.comm_id;
  comm->contexts = agreed.contexts;
  comm->signals = agreed.signals;
  if (agreed.has_fallback && weft_comm_topology(made)->domains > 1) comm->forwarded |= 1U << PUTS;
  weft_coll_options options = {sizeof options, weft_nccl_scratch_bytes(weft_comm_ranks(made))};
  if (agreed.max_blocks < INT_MAX) options.max_blocks = agreed.max_blocks;
  TRY_WEFT(weft_coll_create(made, &options, &comm->coll));
  TRY_WEFT(weft_plan_load_setting(comm->coll));
  TRY_WEFT(extend(comm->coll));
  comm->selects = agreed.has_fallback && weft_library_has_selector(comm->coll);
  if (agreed.has_fallback) TRY(weft_nccl_fallback_create(comm));
  weft_log(WEFT_LOG_INFO, "rank %d of %d: weft serves NCCL's calls%s%s%s", weft_comm_rank(made), weft_comm_ranks(made),
           *comm->name ? " on " : "", comm->name, agreed.has_fallback ? ", with a fall-back" : "");
  comm->made = true;
  return ncclSuccess;
}
