/* Splitting and shrinking. The parent serves only for the child's ranks to exchange their addresses; from there on the
 * child is made as any comm is, with sockets and a key of its own. */
#include "runtime/base/process.h"
#include "runtime/comm/create.h"
#include "runtime/comm/revoke.h"

enum { HEARTBEATS_TO_MEET = 10 };

/* What a rank brings to a split. */
typedef struct entry {
  int color, key, rank;
  weft_rank_info info;
} entry;

/* The table gets an entry for each of the parent's ranks, and this rank's in its place. */
static weft_status make_rank_info(const weft_comm *parent, const weft_job *job, weft_rank_table *table) {
  table->infos = calloc(parent->ranks, sizeof *table->infos);
  WEFT_ENSURE(table->infos, "list the ranks");
  weft_rank_info *mine = &table->infos[parent->rank];
  WEFT_TRY(weft_random(mine->key, sizeof mine->key));
  mine->address = weft_mesh_address(parent->bootstrap->mesh);
  if (*job->interface) WEFT_TRY(weft_address_choose(job->interface, &mine->address));
  return weft_listen(&mine->address, &table->listener);
}

/* Makes `rank` of the parent the child's next. */
static void enrol(const weft_comm *parent, int rank, weft_rank_info info, weft_job *job, weft_rank_table *table) {
  if (rank == parent->rank) job->rank = job->ranks;
  info.parent_rank = rank;
  table->infos[job->ranks++] = info;
}

static weft_status start_child(const weft_comm *parent, const weft_job *job, weft_rank_table *table,
                               weft_comm **child) {
  WEFT_ON_DEVICE(parent->device);
  weft_bootstrap *bootstrap;
  WEFT_TRY(weft_bootstrap_start(job, table, &bootstrap));
  return weft_comm_start(bootstrap, child);
}

static int by_key_and_rank(const void *left, const void *right) {
  const entry *a = left, *b = right;
  return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

static weft_status prepare_split(const weft_comm *parent, int color, const weft_options *options, weft_comm **child,
                                 weft_job *job, weft_rank_table *table) {
  WEFT_REQUIRE(child, "weft_comm_split needs a place for the child");
  WEFT_REQUIRE(color >= WEFT_NO_COLOR, "the color is %d; give one from 0 up, or WEFT_NO_COLOR", color);
  WEFT_TRY(weft_job_inherit(&parent->bootstrap->job, options, job));
  return color == WEFT_NO_COLOR ? WEFT_OK : make_rank_info(parent, job, table);
}

weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_options *options, weft_comm **child) {
  WEFT_REQUIRE(parent, "weft_comm_split needs a parent");
  WEFT_RANGE(parent, "weft_comm_split");
  WEFT_TRY(weft_comm_status(parent));
  weft_job job = {0};
  WEFT_SCOPED_RANK_TABLE(table);
  WEFT_SCOPED entry *all = calloc(parent->ranks, sizeof *all);
  WEFT_TRY(weft_vote(parent->bootstrap, all ? prepare_split(parent, color, options, child, &job, &table)
                                            : weft_not_ok(weft_system_error("list the ranks"))));
  entry mine = {color, key, parent->rank};
  if (color != WEFT_NO_COLOR) mine.info = table.infos[parent->rank];
  WEFT_TRY(weft_bootstrap_allgather(parent->bootstrap, &mine, all, sizeof mine));
  if (color == WEFT_NO_COLOR) return *child = NULL, WEFT_OK;
  qsort(all, parent->ranks, sizeof *all, by_key_and_rank);
  for (const entry *e = all; e < all + parent->ranks; e++)
    if (e->color == color) enrol(parent, e->rank, e->info, &job, &table);
  return start_child(parent, &job, &table, child);
}

static weft_status read_exclusions(const weft_comm *parent, const int *listed, int count, bool *excluded) {
  for (int i = 0; i < count; i++) {
    int rank = listed[i];
    WEFT_REQUIRE(rank >= 0 && rank < parent->ranks, "there is no rank %d of %d to exclude", rank, parent->ranks);
    WEFT_REQUIRE(rank != parent->rank, "rank %d excludes itself; call weft_comm_shrink only on the ranks that stay",
                 rank);
    excluded[rank] = true;
  }
  return WEFT_OK;
}

/* The parent's sockets may lead through ranks that are gone, and carry nothing once it has failed. So the lowest rank
 * that stays hosts a rendezvous, and the others ask for its address at its parent's listener, the one place that all
 * know. */
static weft_status meet_again(const weft_comm *parent, const weft_job *child, weft_shrink *shrink,
                              weft_rank_table *table) {
  weft_mesh *mesh = parent->bootstrap->mesh;
  weft_job job = {parent->rank, parent->ranks, weft_mesh_rendezvous(mesh, shrink->leader), .stall_ms = child->stall_ms};
  /* Nothing watches over the ranks of a parent that has failed, so one that has stopped must not mean a wait for
   * ever. */
  job.timeout_ms = child->timeout_ms ?: HEARTBEATS_TO_MEET * child->heartbeat_ms;
  if (parent->rank == shrink->leader) {
    job.rendezvous.address = weft_mesh_address(mesh);
    WEFT_TRY(weft_rendezvous_host(&job.rendezvous, job.timeout_ms, shrink, NULL));
    weft_mesh_refer(mesh, &job.rendezvous.address);
  }
  return weft_rendezvous_rejoin(&job, shrink, table);
}

static weft_status prepare_shrink(const weft_comm *parent, const int *listed, int count, const weft_options *options,
                                  weft_comm **child, bool *excluded, weft_job *job, weft_rank_table *table) {
  WEFT_ENSURE(excluded, "list the ranks");
  WEFT_REQUIRE(child && count >= 0 && (listed || !count),
               "weft_comm_shrink needs a count, that many ranks, and a place for the child");
  WEFT_TRY(read_exclusions(parent, listed, count, excluded));
  WEFT_TRY(weft_job_inherit(&parent->bootstrap->job, options, job));
  job->by_environment = parent->bootstrap->job.by_environment;
  return make_rank_info(parent, job, table);
}

weft_status weft_comm_shrink(weft_comm *parent, const int *listed, int count, const weft_options *options,
                             weft_comm **child) {
  WEFT_REQUIRE(parent, "weft_comm_shrink needs a parent");
  weft_mesh *mesh = parent->bootstrap->mesh;
  if (weft_mesh_inherited(mesh)) return weft_not_ok(weft_comm_status(parent));
  WEFT_RANGE(parent, "weft_comm_shrink");
  weft_job job = {0};
  WEFT_SCOPED_RANK_TABLE(table);
  WEFT_SCOPED bool *excluded = calloc(parent->ranks, sizeof *excluded);
  weft_status status = prepare_shrink(parent, listed, count, options, child, excluded, &job, &table);
  if (status != WEFT_OK) return weft_library_refuse_shrink(parent, status);
  weft_shrink shrink = weft_mesh_begin_shrink(mesh, excluded);
  status = meet_again(parent, &job, &shrink, &table);
  if (shrink.lost >= 0) weft_mesh_lose(mesh, shrink.lost);
  WEFT_TRY(weft_mesh_end_shrink(mesh, status, shrink.has_verdict));
  for (int r = 0; r < parent->ranks; r++)
    if (!excluded[r]) enrol(parent, r, table.infos[r], &job, &table);
  weft_comm *made;
  WEFT_TRY(start_child(parent, &job, &table, &made));
  status = weft_comm_cut_off(parent, excluded, made);
  if (status == WEFT_OK) return *child = made, WEFT_OK;
  weft_mesh_renumber_error(made->bootstrap->mesh);
  weft_comm_destroy(made);
  return status;
}

weft_status weft_library_refuse_shrink(weft_comm *parent, weft_status status) {
  weft_mesh *mesh = parent->bootstrap->mesh;
  return weft_mesh_inherited(mesh) ? status : weft_mesh_end_shrink(mesh, status, false);
}

void weft_library_renumber_error(const weft_comm *child) { weft_mesh_renumber_error(child->bootstrap->mesh); }
