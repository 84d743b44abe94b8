/* The ways in which ranks meet to make a comm. */
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "bindings/nccl/batch.h"
#include "bindings/nccl/init_comm.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(weft_id), "one id is the other");

static ncclResult_t get_version(int *version) {
  REQUIRE(version, "ncclGetVersion needs a place for the version");
  return *version = NCCL_VERSION_CODE, ncclSuccess;
}

ncclResult_t ncclGetVersion(int *version) { return weft_nccl_report(get_version(version)); }

static void print_version(void) {
  if (weft_nccl_logs() || !strcasecmp(weft_setting("NCCL_DEBUG") ?: "", "VERSION"))
    fprintf(stderr, "weft stands in for NCCL version %d.%d.%d, on %s\n", NCCL_VERSION_CODE / 10000,
            NCCL_VERSION_CODE / 100 % 100, NCCL_VERSION_CODE % 100, weft_target());
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, print_version);
  return weft_nccl_report(weft_nccl_result(weft_id_create(NULL, (weft_id *)id)));
}

/* `given` may be NULL, for `inherited`. */
static ncclResult_t read_config(const ncclConfig_t *given, const ncclConfig_t *inherited, ncclConfig_t *config) {
  *config = given ? weft_nccl_unset_config : *inherited;
  REQUIRE(!given || (given->size >= offsetof(ncclConfig_t, cgaClusterSize) && given->magic == config->magic),
          "the config did not start as NCCL_CONFIG_INITIALIZER");
  if (given) memcpy(config, given, MIN(given->size, sizeof *config));
  config->size = sizeof *config;
  config->version = MIN(config->version, (unsigned)NCCL_VERSION_CODE);
  config->netName = config->commName = NULL;

  int64_t blocking = config->blocking == NCCL_CONFIG_UNDEF_INT ? 1 : config->blocking;
  REQUIRE(blocking == 0 || blocking == 1, "the config's blocking is %d; give 0 or 1", config->blocking);
  TRY_WEFT(weft_setting_number("NCCL_COMM_BLOCKING", 0, 1, &blocking));
  config->blocking = (int)blocking;
  int least = config->minCTAs == NCCL_CONFIG_UNDEF_INT ? 1 : config->minCTAs;
  int most = config->maxCTAs == NCCL_CONFIG_UNDEF_INT ? INT_MAX : config->maxCTAs;
  REQUIRE(least >= 1 && least <= most, "the config asks for from %d to %d blocks; give 1 <= minCTAs <= maxCTAs", least,
          most);
  return ncclSuccess;
}

/* The program has the handle at once, as it needs one to ask about a comm that is in progress, or to abort it. */
static ncclResult_t submit_with_child(operation op, const ncclConfig_t *given, int device, ncclComm_t *place) {
  ncclConfig_t config;
  ncclResult_t result = read_config(given, op.comm ? &op.comm->config : &weft_nccl_unset_config, &config);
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

/* An id's maker keeps a thread and a socket until somebody has met there. */
static weft_status use_up(const ncclUniqueId *id) {
  weft_bootstrap *alone;
  WEFT_TRY(weft_bootstrap_create(&(weft_options){sizeof(weft_options), 0, 1, (const weft_id *)id}, &alone));
  weft_bootstrap_destroy(alone);
  return WEFT_OK;
}

static ncclResult_t join(const operation *op) {
  const join_args *to = op->arguments;
  if (to->has_spare && use_up(&to->spare_id) != WEFT_OK)
    weft_log(WEFT_LOG_INFO, "a spare id stays open: %s", weft_last_error());
  weft_comm *made;
  weft_options options = {sizeof options, to->rank, to->ranks, (const weft_id *)&to->id, .hold = 1};
  options.no_multicast = to->ranks == 2; /* PyTorch makes a comm for each pair, which would gain nothing by it */
  TRY_WEFT(weft_comm_create(&options, &made));
  return weft_nccl_init_comm(op->child, made);
}

static ncclResult_t init_on(int device, ncclComm_t *place, const join_args *to, const ncclConfig_t *config) {
  REQUIRE(to->rank >= 0 && to->rank < to->ranks, "there is no rank %d of %d", to->rank, to->ranks);
  return submit_with_child((operation){SET_UP, .run = join, .arguments = to, .argument_bytes = sizeof *to}, config,
                           device, place);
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
  TRY(ncclGetUniqueId(&to.id));
  for (; to.rank < count; to.rank++) TRY(init_on(devices ? devices[to.rank] : to.rank, &comms[to.rank], &to, NULL));
  return ncclSuccess;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices) {
  ncclGroupStart();
  ncclResult_t result = weft_nccl_answer(init_all(comms, count, devices));
  return ncclGroupEnd() ?: result;
}

typedef struct choice {
  int color, key;
} choice;

/* The program knows ranks only by their numbers in the parent. */
static ncclResult_t init_child(ncclComm_t child, weft_comm *made) {
  ncclResult_t result = weft_nccl_init_comm(child, made);
  if (result != ncclSuccess) weft_library_renumber_error(made);
  return result;
}

/* A revoked comm cannot be split, but it can be shrunk by no rank, and that copy can. */
static ncclResult_t split(const operation *op) {
  const choice *c = op->arguments;
  weft_comm *copy = NULL, *made;
  if (op->comm->revoked) TRY_WEFT(weft_comm_shrink(op->comm->comm, NULL, 0, NULL, &copy));
  weft_status status =
      weft_comm_split(copy ?: op->comm->comm, op->child ? c->color : WEFT_NO_COLOR, c->key, NULL, &made);
  weft_comm_destroy(copy);
  TRY_WEFT(status);
  return op->child ? init_child(op->child, made) : ncclSuccess;
}

static ncclResult_t check_split(ncclComm_t parent, choice c, const ncclComm_t *place, const ncclConfig_t *config) {
  REQUIRE(place, "a new comm needs a place to be stored");
  REQUIRE(c.color >= NCCL_SPLIT_NOCOLOR, "the color is %d; give one from 0 up, or NCCL_SPLIT_NOCOLOR", c.color);
  return c.color == NCCL_SPLIT_NOCOLOR ? ncclSuccess : read_config(config, &parent->config, &(ncclConfig_t){0});
}

static ncclResult_t queue_split(ncclComm_t handle, choice c, ncclComm_t *place, const ncclConfig_t *config) {
  if (place) *place = NULL;
  HOLD(parent, handle);
  operation op = {SET_UP, parent, .run = split, &c, sizeof c, .votes = true, .shrinks = parent->revoked};
  TRY(weft_nccl_admit(&op));
  ncclResult_t result = check_split(parent, c, place, config);
  if (result != ncclSuccess) return weft_nccl_refuse(&op, result);
  return c.color == NCCL_SPLIT_NOCOLOR ? weft_nccl_submit(&op) : submit_with_child(op, config, parent->device, place);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *child, ncclConfig_t *config) {
  return weft_nccl_answer(queue_split(parent, (choice){color, key}, child, config));
}

static ncclResult_t shrink(const operation *op) {
  weft_comm *made;
  TRY_WEFT(weft_comm_shrink(op->comm->comm, op->arguments, (int)(op->argument_bytes / sizeof(int)), NULL, &made));
  return init_child(op->child, made);
}

static ncclResult_t check_shrink(ncclComm_t parent, const int *excluded, int count, const ncclComm_t *place,
                                 const ncclConfig_t *config, int flags) {
  REQUIRE(place, "a new comm needs a place to be stored");
  REQUIRE(count >= 0 && (excluded || !count), "ncclCommShrink needs a count, and that many ranks");
  REQUIRE(!(flags & ~NCCL_SHRINK_ABORT), "the flags are %d; give NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT", flags);
  for (int i = 0, ranks = weft_comm_ranks(parent->comm); i < count; i++)
    REQUIRE(excluded[i] >= 0 && excluded[i] < ranks && excluded[i] != weft_comm_rank(parent->comm),
            "rank %d of %d cannot exclude rank %d; list only other ranks", weft_comm_rank(parent->comm), ranks,
            excluded[i]);
  return read_config(config, &parent->config, &(ncclConfig_t){0});
}

/* A refusal leaves the parent healthy. */
static ncclResult_t queue_shrink(ncclComm_t handle, const int *excluded, int count, ncclComm_t *place,
                                 const ncclConfig_t *config, int flags) {
  if (place) *place = NULL;
  HOLD(parent, handle);
  ncclResult_t result = weft_nccl_comm_ready(parent);
  if (result != ncclSuccess) return weft_nccl_refuse_early_shrink(parent, result);
  operation op = {SET_UP, parent, .run = shrink, .shrinks = true};
  result = check_shrink(parent, excluded, count, place, config, flags);
  if (result != ncclSuccess) return weft_nccl_refuse(&op, result);
  if (flags) weft_nccl_comm_revoke(parent);
  op.arguments = excluded, op.argument_bytes = count * sizeof *excluded;
  return submit_with_child(op, config, parent->device, place);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *child, ncclConfig_t *config,
                            int flags) {
  return weft_nccl_answer(queue_shrink(parent, excluded, count, child, config, flags));
}
