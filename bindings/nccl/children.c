/* Comms that are made of another: by a split, a shrink or a grow. */
#include <string.h>

#include "bindings/nccl/config.h"
#include "bindings/nccl/ids.h"
#include "bindings/nccl/init.h"
#include "bindings/nccl/init_comm.h"

typedef struct choice {
  int color, key;
} choice;

/* The program knows ranks only by their numbers in the parent. */
static ncclResult_t init_child(ncclComm_t child, weft_comm *made) {
  ncclResult_t result = weft_nccl_init_comm(child, made);
  if (result != ncclSuccess) weft_library_renumber_error(made);
  return result;
}

#define SCOPED_COPY __attribute__((cleanup(destroy_copy))) weft_comm *

static void destroy_copy(weft_comm **copy) { weft_comm_destroy(*copy); }

/* Collective. Gathers `bytes` from every rank into new memory. A revoked comm can take no such step, but it can be
 * shrunk by no rank, and that `copy` can. */
static ncclResult_t gather(ncclComm_t parent, weft_comm **copy, const void *mine, size_t bytes, void **all) {
  if (parent->revoked) TRY_WEFT(weft_comm_shrink(parent->comm, NULL, 0, NULL, copy));
  weft_bootstrap *bootstrap = weft_comm_bootstrap(*copy ?: parent->comm);
  *all = calloc(weft_comm_ranks(parent->comm), bytes);
  TRY_WEFT(weft_vote(bootstrap, *all ? WEFT_OK : weft_system_error("list the ranks")));
  return *all ? weft_nccl_result(weft_bootstrap_allgather(bootstrap, mine, *all, bytes)) : OUT_OF_MEMORY;
}

/* NCCL's colors may be negative, and weft's may not. So each becomes the lowest rank that has it. */
static ncclResult_t divide(ncclComm_t parent, const choice *c, weft_comm **made) {
  SCOPED_COPY copy = NULL;
  WEFT_SCOPED int *colors = NULL;
  TRY(gather(parent, &copy, &c->color, sizeof c->color, (void **)&colors));
  int lowest = 0;
  while (colors[lowest] != c->color) lowest++;
  return weft_nccl_result(weft_comm_split(copy ?: parent->comm, c->color == NCCL_SPLIT_NOCOLOR ? WEFT_NO_COLOR : lowest,
                                          c->key, NULL, made));
}

static ncclResult_t split(const operation *op) {
  weft_comm *made;
  TRY(divide(op->comm, op->arguments, &made));
  return op->child ? init_child(op->child, made) : ncclSuccess;
}

static ncclResult_t check_split(ncclComm_t parent, choice c, const ncclComm_t *place, const ncclConfig_t *config) {
  REQUIRE(place, "a new comm needs a place to be stored");
  return c.color == NCCL_SPLIT_NOCOLOR ? ncclSuccess
                                       : weft_nccl_config_read(config, &parent->config, &(ncclConfig_t){0});
}

static ncclResult_t queue_split(ncclComm_t handle, choice c, ncclComm_t *place, const ncclConfig_t *config) {
  if (place) *place = NULL;
  HOLD(parent, handle);
  operation op = {SET_UP, parent, .run = split, &c, sizeof c, .votes = true, .shrinks = parent->revoked};
  TRY(weft_nccl_admit(&op));
  ncclResult_t result = check_split(parent, c, place, config);
  if (result != ncclSuccess) return weft_nccl_refuse(&op, result);
  return c.color == NCCL_SPLIT_NOCOLOR ? weft_nccl_submit(&op)
                                       : weft_nccl_submit_with_child(op, config, parent->device, place);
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
  return weft_nccl_config_read(config, &parent->config, &(ncclConfig_t){0});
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
  return weft_nccl_submit_with_child(op, config, parent->device, place);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *child, ncclConfig_t *config,
                            int flags) {
  return weft_nccl_answer(queue_shrink(parent, excluded, count, child, config, flags));
}

static ncclResult_t get_grow_id(ncclComm_t handle, ncclUniqueId *id) {
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  TRY(weft_nccl_id_create(id));
  if (comm->has_grow_id) weft_nccl_id_discard(&comm->grow_id);
  comm->grow_id = *id;
  comm->has_grow_id = true;
  return ncclSuccess;
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id) { return weft_nccl_report(get_grow_id(comm, id)); }

typedef struct growth {
  ncclUniqueId id;
  int ranks;
  /* In rising order of trust. NCCL reads only the id of its maker, so another rank may pass anything. */
  enum { NO_ID, PASSED, MADE, MADE_AND_PASSED } origin;
} growth;

static bool is_same_id(const ncclUniqueId *a, const ncclUniqueId *b) { return !memcmp(a, b, sizeof *a); }

static ncclResult_t agree_on_growth(ncclComm_t parent, const growth *mine, growth *agreed) {
  SCOPED_COPY copy = NULL;
  WEFT_SCOPED growth *all = NULL;
  TRY(gather(parent, &copy, mine, sizeof *mine, (void **)&all));
  int ranks = weft_comm_ranks(parent->comm), maker = 0;
  for (int r = 1; r < ranks; r++) {
    REQUIRE(all[r].ranks == all->ranks,
            "rank 0 grows the comm to %d ranks, but rank %d to %d; give all the same number", all->ranks, r,
            all[r].ranks);
    if (all[r].origin > all[maker].origin) maker = r;
  }
  *agreed = all[maker];
  REQUIRE(agreed->origin != NO_ID,
          "no rank of the comm has an id to grow it by; call ncclCommGetUniqueId on one first");
  for (int r = maker + 1; r < ranks; r++)
    REQUIRE(all[r].origin < agreed->origin || is_same_id(&all[r].id, &agreed->id),
            "ranks %d and %d have different ids to grow the comm by; pass the new ranks' id on the rank that made it",
            maker, r);
  return ncclSuccess;
}

/* Only one rank need have the id, so the others get it from there. That rank need not pass it, and PyTorch's does not.
 */
static ncclResult_t grow(const operation *op) {
  ncclComm_t parent = op->comm;
  growth mine = *(const growth *)op->arguments, agreed;
  if (parent->has_grow_id && mine.origin == NO_ID) mine.id = parent->grow_id, mine.origin = MADE;
  else if (parent->has_grow_id && is_same_id(&mine.id, &parent->grow_id)) mine.origin = MADE_AND_PASSED;
  TRY(agree_on_growth(parent, &mine, &agreed));
  if (is_same_id(&agreed.id, &parent->grow_id)) parent->has_grow_id = false;
  weft_comm *made;
  TRY(weft_nccl_meet(parent->comm, &agreed.id, weft_comm_rank(parent->comm), agreed.ranks, &made));
  return weft_nccl_init_comm(op->child, made);
}

static ncclResult_t check_grow(ncclComm_t parent, int ranks, int rank, const ncclComm_t *place) {
  REQUIRE(place, "a new comm needs a place to be stored");
  REQUIRE(rank == -1, "the rank is %d; one that has the comm keeps its number, and gives -1", rank);
  REQUIRE(ranks > weft_comm_ranks(parent->comm), "a comm of %d ranks cannot grow to %d", weft_comm_ranks(parent->comm),
          ranks);
  return ncclSuccess;
}

static ncclResult_t queue_grow(ncclComm_t handle, growth g, int rank, ncclComm_t *place, const ncclConfig_t *config) {
  if (place) *place = NULL;
  HOLD(parent, handle);
  operation op = {SET_UP, parent, .run = grow, &g, sizeof g, .votes = true, .shrinks = parent->revoked};
  TRY(weft_nccl_admit(&op));
  ncclResult_t result = check_grow(parent, g.ranks, rank, place);
  return result == ncclSuccess ? weft_nccl_submit_with_child(op, config, parent->device, place)
                               : weft_nccl_refuse(&op, result);
}

ncclResult_t ncclCommGrow(ncclComm_t parent, int ranks, const ncclUniqueId *id, int rank, ncclComm_t *child,
                          ncclConfig_t *config) {
  if (!parent) return ncclCommInitRankScalable(child, ranks, rank, 1, (ncclUniqueId *)id, config);
  growth g = {id ? *id : (ncclUniqueId){{0}}, ranks, id ? PASSED : NO_ID};
  return weft_nccl_answer(queue_grow(parent, g, rank, child, config));
}
