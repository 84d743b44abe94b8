/* How a rank finds its rendezvous: at an address, through torchrun's store, by asking the leader of a shrink, or
 * through the user's allgather. */
#include <string.h>

#include "runtime/bootstrap/store.h"
#include "runtime/bootstrap/visit.h"

/* What rank 0 puts in the store. Each rendezvous of a job overwrites the last one's, which may be from before a
 * restart. A rank that has read an old notice knows that by the challenge, and reads again. */
typedef struct notice {
  weft_rendezvous_address rendezvous; /* without a secret that the user gave */
  uint64_t challenge;
} notice;

/* With no address given, rank 0 listens on any port of the interface that routes to the store. */
static weft_status host_by_store(weft_job *job, weft_visit *v, weft_store *store) {
  weft_rendezvous_address *own = &job->rendezvous;
  notice posted;
  weft_status status;
  do status = weft_store_get(store, job->store_key, &posted, sizeof posted, &(bool){false});
  while (status == WEFT_TIMEOUT && weft_visit_pause(v));
  WEFT_TRY(status);
  if (own->address.any.sa_family == AF_UNSPEC) WEFT_TRY(weft_address_route(store->fd, &own->address));
  posted = (notice){{WEFT_RENDEZVOUS_MAGIC}};
  if (!*own->secret) {
    WEFT_TRY(weft_random(posted.rendezvous.secret, WEFT_SECRET_BYTES));
    memcpy(own->secret, posted.rendezvous.secret, WEFT_SECRET_BYTES);
  }
  WEFT_TRY(weft_rendezvous_host(own, job->timeout_ms, NULL, &posted.challenge));
  posted.rendezvous.address = own->address;
  do status = weft_store_set(store, job->store_key, &posted, sizeof posted);
  while (status == WEFT_TIMEOUT && weft_visit_pause(v));
  return status;
}

/* Completes the job's rendezvous, of which `given` is what this rank was told itself. */
static weft_status read_notice(weft_job *job, const weft_rendezvous_address *given, weft_visit *v, weft_store *store) {
  notice posted;
  bool found = false;
  weft_status status = weft_store_get(store, job->store_key, &posted, sizeof posted, &found);
  if (status != WEFT_OK) return status == WEFT_TIMEOUT ? WEFT_PEER_LOST : status;
  if (!found) return WEFT_ERROR(WEFT_PEER_LOST, "torchrun's store has no word from it");
  if (given->address.any.sa_family == AF_UNSPEC) job->rendezvous.address = posted.rendezvous.address;
  if (!*given->secret) memcpy(job->rendezvous.secret, posted.rendezvous.secret, WEFT_SECRET_BYTES);
  v->challenge = posted.challenge;
  return WEFT_OK;
}

static weft_status join_rendezvous(weft_job *job, weft_rank_table *table) {
  weft_visit v = weft_visit_begin(job, NULL, table);
  __attribute__((cleanup(weft_store_close))) weft_store store = {job->store, -1};
  const weft_rendezvous_address given = job->rendezvous;
  if (!job->hosted && job->rank == 0)
    WEFT_TRY(*job->store_key ? host_by_store(job, &v, &store)
                             : weft_rendezvous_host(&job->rendezvous, job->timeout_ms, NULL, NULL));
  do {
    weft_status status = *job->store_key && job->rank ? read_notice(job, &given, &v, &store) : WEFT_OK;
    if (status == WEFT_OK) status = weft_visit_call(&v, job->rendezvous.address, false);
    if (v.reply == WEFT_VERDICT || status != WEFT_PEER_LOST) return status;
    if (job->hosted)
      return WEFT_ERROR(WEFT_PEER_LOST,
                        "cannot reach the id's rendezvous (%s); an id serves one rendezvous, its maker must "
                        "still run, and WEFT_SOCKET_IFNAME there must name an interface that routes here",
                        weft_last_error());
    if (job->rank == 0 && v.reply == WEFT_NOBODY_THERE)
      return WEFT_ERROR(WEFT_PEER_LOST,
                        "the rendezvous ended before rank 0 came to it, since another rank left or was refused; look "
                        "at the other ranks' output");
  } while (weft_visit_pause(&v));
  return WEFT_ERROR(
      WEFT_TIMEOUT, "rank 0 did not open the rendezvous before the deadline (%s); check that it has started%s",
      weft_last_error(),
      given.address.any.sa_family == AF_UNIX ? ", as this user and in this network namespace"
                                             : ", and that WEFT_ADDRESS and WEFT_SOCKET_IFNAME lead to it");
}

/* Each round asks for the address afresh, so nothing of an attempt that was given up can mislead a later one. */
weft_status weft_rendezvous_rejoin(const weft_job *job, weft_shrink *shrink, weft_rank_table *table) {
  weft_visit v = weft_visit_begin(job, shrink, table);
  int leader = shrink->leader;
  do {
    weft_status status = weft_visit_call(&v, job->rendezvous.address, job->rank != leader);
    if (v.reply == WEFT_NOBODY_THERE && job->rank != leader) {
      shrink->lost = leader;
      return WEFT_ERROR(WEFT_PEER_LOST, "rank %d has died or destroyed the comm (%s); exclude it too", leader,
                        weft_last_error());
    }
    if (v.reply == WEFT_REFERRAL) status = weft_visit_call(&v, v.address, false);
    shrink->has_verdict = v.reply == WEFT_VERDICT;
    shrink->lost = v.lost;
    if (shrink->has_verdict || status != WEFT_PEER_LOST) return status;
    if (job->rank == leader) /* another rank was quicker, and has already been refused */
      return WEFT_ERROR(WEFT_MISMATCH,
                        "the rendezvous to shrink the comm ended before rank %d came (%s); give all "
                        "the same list",
                        leader, weft_last_error());
  } while (weft_visit_pause(&v));
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "rank %d did not shrink the comm together with rank %d before the deadline; exclude it if it has "
                    "failed, give all the same list, or raise WEFT_TIMEOUT_MS",
                    leader, job->rank);
}

/* A rank that cannot listen still takes part, with an empty entry, so that the others are not left waiting. */
static weft_status meet_by_callback(const weft_job *job, weft_rank_table *table) {
  weft_rank_info *infos = table->infos, mine = infos[job->rank];
  weft_status status = weft_address_choose(job->interface, &mine.address);
  if (status == WEFT_OK) status = weft_listen(&mine.address, &table->listener);
  if (status != WEFT_OK) mine.address.any.sa_family = AF_UNSPEC;
  infos[job->rank] = (weft_rank_info){0};
  int code = job->allgather(job->context, &mine, infos, sizeof mine);
  if (code) return WEFT_ERROR(WEFT_SYSTEM, "the allgather callback returned %d", code);
  WEFT_TRY(status);
  WEFT_REQUIRE(weft_same_secret(infos[job->rank].key, mine.key, WEFT_KEY_BYTES),
               "the allgather callback did not put this rank's bytes in place %d; it must keep rank order", job->rank);
  for (int r = 0; r < job->ranks; r++)
    if (infos[r].address.any.sa_family == AF_UNSPEC)
      return WEFT_ERROR(WEFT_PEER_LOST, "rank %d could not open a socket; its own error says why", r);
  return WEFT_OK;
}

weft_status weft_rendezvous_join(weft_job *job, weft_rank_table *table) {
  WEFT_ENSURE(table->infos = calloc(job->ranks, sizeof *table->infos), "list the ranks");
  WEFT_TRY(weft_random(table->infos[job->rank].key, WEFT_KEY_BYTES));
  table->infos[job->rank].has_parent = job->has_parent;
  if (job->ranks == 1 && !job->hosted) return WEFT_OK;
  return job->allgather ? meet_by_callback(job, table) : join_rendezvous(job, table);
}

void weft_rank_table_free(const weft_rank_table *table) {
  weft_fd_close(table->listener);
  free(table->infos);
}
