/* Comms whose ranks meet at a rendezvous: a job's first, and those that grow. A newcomer cannot tell the two apart, so
 * the rank table says whether any rank has come from a parent. */
#include <weft/elastic.h>

#include "runtime/comm/create.h"
#include "runtime/comm/revoke.h"
#include "runtime/diagnostics/status_page.h"

/* Where a rank of the child has come from. Ranks may have different parents, if an earlier attempt to grow has
 * succeeded only on some. */
typedef struct origin {
  uint32_t parent;
  int32_t rank; /* -1 for a newcomer */
} origin;

static weft_status cut_off_the_absent(weft_comm *parent, const weft_comm *child) {
  origin mine = {parent ? weft_status_page_identities(parent->page)->mark : 0, parent ? parent->rank : -1};
  int before = parent ? parent->ranks : 0;
  WEFT_SCOPED origin *all = calloc(child->ranks, sizeof *all);
  WEFT_SCOPED bool *absent = malloc(before + 1);
  WEFT_TRY(weft_vote(child->bootstrap, all && absent ? WEFT_OK : weft_not_ok(weft_system_error("list the ranks"))));
  WEFT_TRY(weft_bootstrap_allgather(child->bootstrap, &mine, all, sizeof mine));
  for (int r = 0; r < before; r++) absent[r] = true;
  for (const origin *o = all; o < all + child->ranks; o++)
    if (o->parent == mine.parent && o->rank >= 0 && o->rank < before) absent[o->rank] = false;
  return weft_comm_cut_off(parent, absent, child);
}

static weft_status join(weft_comm *parent, const weft_options *options, weft_comm **joined) {
  weft_job job;
  WEFT_SCOPED_RANK_TABLE(table);
  WEFT_TRY(weft_job_read(options, &job));
  job.has_parent = parent;
  WEFT_TRY(weft_rendezvous_join(&job, &table));
  bool grows = false;
  for (int r = 0; r < job.ranks; r++) grows |= table.infos[r].has_parent;
  weft_bootstrap *bootstrap;
  weft_comm *comm;
  WEFT_TRY(weft_bootstrap_start(&job, &table, &bootstrap));
  WEFT_TRY(weft_comm_start(bootstrap, &comm));
  weft_status status = grows ? cut_off_the_absent(parent, comm) : WEFT_OK;
  if (status == WEFT_OK) *joined = comm;
  else weft_comm_destroy(comm);
  return status;
}

weft_status weft_comm_create(const weft_options *options, weft_comm **made) {
  WEFT_REQUIRE(made, "weft_comm_create needs a place for the comm");
  WEFT_RANGE(NULL, "weft_comm_create");
  return join(NULL, options, made);
}

weft_status weft_comm_grow(weft_comm *parent, const weft_options *given, weft_comm **child) {
  WEFT_REQUIRE(parent && child, "weft_comm_grow needs a parent and a place for the child");
  if (weft_mesh_inherited(parent->bootstrap->mesh)) return weft_not_ok(weft_comm_status(parent));
  WEFT_RANGE(parent, "weft_comm_grow");
  const weft_job *job = &parent->bootstrap->job;
  weft_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  options.size = sizeof options;
  /* The comms of one job, such as the children of a split, would all meet at one place, and mix. */
  WEFT_REQUIRE(options.id || options.address || options.allgather || job->by_environment,
               "this comm's ranks did not meet where the environment says; give an id, an address or a callback");
  if (!options.rank && !options.ranks) options.rank = parent->rank, options.ranks = parent->ranks;
  if (!options.timeout_ms) options.timeout_ms = job->timeout_ms ?: WEFT_NO_DEADLINE;
  if (!options.hold) options.hold = job->hold;
  if (!options.interface && *job->interface) options.interface = job->interface;
  if (!options.secret || !*options.secret) options.secret = job->given_secret;
  if (!options.host_id) options.host_id = job->host_id;
  WEFT_ON_DEVICE(parent->device);
  return join(parent, &options, child);
}
