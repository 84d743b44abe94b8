/* Comms that have no parent. */
#include "bindings/nccl/init.h"

#include "bindings/nccl/config.h"
#include "bindings/nccl/ids.h"
#include "bindings/nccl/init_comm.h"

static ncclResult_t get_version(int *version) {
  REQUIRE(version, "ncclGetVersion needs a place for the version");
  return *version = NCCL_VERSION_CODE, ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) { return weft_nccl_report(get_version(version)); }

/* The program has the handle at once, as it needs one to ask about a comm that is in progress, or to abort it. */
ncclResult_t weft_nccl_submit_with_child(operation op, const ncclConfig_t *given, int device, ncclComm_t *place) {
  ncclConfig_t config;
  ncclResult_t result = weft_nccl_config_read(given, op.comm ? &op.comm->config : &weft_nccl_unset_config, &config);
  if (result == ncclSuccess) result = weft_nccl_comm_draft(&config, device, &op.child);
  if (result != ncclSuccess) return op.votes || op.shrinks ? weft_nccl_refuse(&op, result) : result;
  *(op.child_handle = place) = op.child;
  op.comm = op.comm ?: op.child;
  return weft_nccl_submit(&op);
}

typedef struct join_args {
  int rank, ranks;
  ncclUniqueId id, spare_id;
  bool has_spare;
} join_args;

static ncclResult_t join(const operation *op) {
  const join_args *to = op->arguments;
  if (to->has_spare) weft_nccl_id_discard(&to->spare_id);
  weft_comm *made;
  TRY(weft_nccl_meet(NULL, &to->id, to->rank, to->ranks, &made));
  return weft_nccl_init_comm(op->child, made);
}

static ncclResult_t init_on(int device, ncclComm_t *place, const join_args *to, const ncclConfig_t *config) {
  REQUIRE(to->rank >= 0 && to->rank < to->ranks, "there is no rank %d of %d", to->rank, to->ranks);
  return weft_nccl_submit_with_child((operation){SET_UP, .run = join, .arguments = to, .argument_bytes = sizeof *to},
                                     config, device, place);
}

static ncclResult_t init(ncclComm_t *place, int ranks, int rank, int id_count, const ncclUniqueId *ids,
                         const ncclConfig_t *config) {
  REQUIRE(place, "a new comm needs a place to be stored");
  *place = NULL;
  REQUIRE(ranks > 0 && ids && id_count > 0 && id_count <= ranks,
          "a comm needs at least one rank, and from one id to one for each rank");
  join_args to = {rank, ranks, ids[0], .has_spare = rank > 0 && rank < id_count};
  if (to.has_spare) to.spare_id = ids[rank];
  int device;
  TRY_WEFT(weft_device_get(&device));
  return init_on(device, place, &to, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int ranks, int rank, int id_count, ncclUniqueId *ids,
                                      ncclConfig_t *config) {
  return weft_nccl_answer(init(comm, ranks, rank, id_count, ids, config));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config) {
  return ncclCommInitRankScalable(comm, ranks, rank, 1, &id, config);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
  return ncclCommInitRankScalable(comm, ranks, rank, 1, &id, NULL);
}

/* Unlike NCCL, weft lets a device be listed more than once. */
static ncclResult_t init_all(ncclComm_t *comms, int count, const int *devices) {
  REQUIRE(comms && count > 0, "ncclCommInitAll needs at least one rank, and a place for each comm");
  int present;
  TRY_WEFT(weft_device_count(&present));
  for (int r = 0; r < count; r++) {
    int device = devices ? devices[r] : r;
    REQUIRE(device >= 0 && device < present, "there is no device %d of %d", device, present);
  }
  join_args to = {0, count};
  TRY(weft_nccl_id_create(&to.id));
  for (; to.rank < count; to.rank++) TRY(init_on(devices ? devices[to.rank] : to.rank, &comms[to.rank], &to, NULL));
  return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices) {
  ncclGroupStart();
  ncclResult_t result = weft_nccl_answer(init_all(comms, count, devices));
  return ncclGroupEnd() ?: result;
}
