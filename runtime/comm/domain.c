/* Finding out which ranks can use each other's memory, by trying it against known answers: first with device
 * memory, then, if that does not join everyone, with shared host memory. */
#include "runtime/comm/domain.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"

enum { PROBE = 0x5a };

typedef struct rank_info {
  char host_id[WEFT_HOST_ID_BYTES];
  uint8_t uuid[16];
  uint64_t signature;
  weft_handle control;
} rank_info;

/* One attempt, with one kind of memory. */
typedef struct attempt {
  rank_info *everyone;
  weft_member *members;
  weft_offer *offer;
  uint8_t *reaches;                  /* [a][b]: a's stores arrive at b */
  char obstacle[WEFT_MESSAGE_BYTES]; /* the first that this rank met */
} attempt;

static weft_status prepare(const weft_comm *comm, attempt *t, bool in_host_memory, rank_info *me) {
  size_t ranks = comm->ranks, bytes = sizeof(weft_control) + 2 * ranks * WEFT_MAX_WINDOWS * sizeof(weft_span);
  t->everyone = calloc(ranks, sizeof *t->everyone);
  t->members = calloc(ranks, sizeof *t->members);
  t->reaches = calloc(ranks, ranks);
  WEFT_ENSURE(t->everyone && t->members && t->reaches, "list the ranks");

  memcpy(me->host_id, comm->bootstrap->job.host_id, sizeof me->host_id);
  weft_device_info device;
  WEFT_TRY(weft_device_describe(comm->device, &device));
  memcpy(me->uuid, device.uuid, sizeof me->uuid);
  WEFT_TRY(weft_random(&me->signature, sizeof me->signature));

  weft_member *own = &t->members[comm->rank];
  WEFT_TRY(weft_mapping_alloc(bytes, in_host_memory, &own->mapping));
  own->control = (weft_control *)own->mapping->region.base;
  WEFT_TRY(weft_comm_fill(comm, own->control, 0, bytes));
  WEFT_TRY(weft_comm_copy(comm, &own->control->signature, &me->signature, sizeof me->signature));
  return weft_offer_mapping(own->mapping, own->control, bytes, &t->offer, &me->control);
}

/* Nothing is written before the signature has shown whose memory this is. */
static weft_status probe(const weft_comm *comm, const rank_info *peer, weft_member *member) {
  char *start;
  size_t bytes;
  uint64_t signature;
  WEFT_TRY(weft_import_mapping(&peer->control, &member->mapping, &start, &bytes));
  member->control = (weft_control *)start;
  if (bytes < sizeof(weft_control)) return WEFT_ERROR(WEFT_UNSUPPORTED, "it runs another version of weft");
  WEFT_TRY(weft_comm_copy(comm, &signature, &member->control->signature, sizeof signature));
  if (signature != peer->signature) return WEFT_ERROR(WEFT_UNSUPPORTED, "loads from its memory come back wrong");
  return weft_comm_fill(comm, &member->control->probes[comm->rank], PROBE, 1);
}

static void note_obstacle(attempt *t, int peer, const char *what) {
  if (!*t->obstacle) snprintf(t->obstacle, sizeof t->obstacle, "rank %d: %.900s", peer, what);
}

static bool have_one_host_id(const attempt *t, int a, int b) {
  return !memcmp(t->everyone[a].host_id, t->everyone[b].host_id, WEFT_HOST_ID_BYTES);
}

/* A peer that is out of reach is a finding. Running out of something while trying is an error. */
static weft_status probe_all(const weft_comm *comm, attempt *t, bool allowed) {
  for (int distance = 1; distance < comm->ranks; distance++) {
    int r = (comm->rank + distance) % comm->ranks; /* or all ranks would ask the same one first */
    if (!have_one_host_id(t, r, comm->rank)) continue;
    weft_status status =
        allowed ? probe(comm, &t->everyone[r], &t->members[r]) : WEFT_ERROR(WEFT_UNSUPPORTED, "WEFT_PEER_ACCESS is 0");
    if (status == WEFT_EXHAUSTED) return status;
    if (status != WEFT_OK) note_obstacle(t, r, weft_last_error());
    if (status != WEFT_OK) t->members[r].control = NULL;
  }
  return WEFT_OK;
}

/* Fills this rank's row with the ranks that it has mapped and whose stores have arrived here. */
static weft_status read_probes(const weft_comm *comm, attempt *t, uint8_t *row) {
  uint8_t probes[sizeof t->members->control->probes];
  WEFT_TRY(weft_comm_copy(comm, probes, t->members[comm->rank].control->probes, sizeof probes));
  for (int r = 0; r < comm->ranks; r++) {
    row[r] = r == comm->rank || (t->members[r].control && probes[r] == PROBE);
    if (t->members[r].control && !row[r]) note_obstacle(t, r, "its stores to this rank's memory do not arrive");
  }
  return WEFT_OK;
}

static weft_status run_attempt(const weft_comm *comm, attempt *t, bool in_host_memory) {
  rank_info me;
  memset(&me, 0, sizeof me);
  int64_t peer_access = 1;
  weft_status status = weft_setting_number("WEFT_PEER_ACCESS", 0, 1, &peer_access);
  WEFT_TRY(weft_vote(comm->bootstrap, status == WEFT_OK ? prepare(comm, t, in_host_memory, &me) : status));
  WEFT_TRY(weft_bootstrap_allgather(comm->bootstrap, &me, t->everyone, sizeof me));
  WEFT_TRY(weft_vote(comm->bootstrap, probe_all(comm, t, in_host_memory || peer_access)));
  uint8_t *row = t->reaches + (size_t)comm->rank * comm->ranks;
  WEFT_TRY(weft_vote(comm->bootstrap, read_probes(comm, t, row)));
  return weft_bootstrap_allgather(comm->bootstrap, row, t->reaches, comm->ranks);
}

static void end_attempt(const weft_comm *comm, attempt *t) {
  weft_withdraw(t->offer);
  for (int r = 0; t->members && r < comm->ranks; r++) weft_mapping_release(t->members[r].mapping);
  free(t->everyone);
  free(t->members);
  free(t->reaches);
}

/* From `first` on, gathers ranks that are in no domain yet and that all reach each other. Returns how many. */
static int gather_clique(const weft_comm *comm, const attempt *t, int first, int clique[WEFT_MAX_DOMAIN]) {
  size_t ranks = comm->ranks;
  int size = 0;
  for (int r = first; t->reaches && r < comm->ranks && size < WEFT_MAX_DOMAIN; r++) {
    bool joins = comm->members[r].domain < 0;
    for (int i = 0; joins && i < size; i++)
      joins = t->reaches[r * ranks + clique[i]] && t->reaches[clique[i] * ranks + r];
    if (joins) clique[size++] = r;
  }
  return size;
}

/* Every rank has the same findings, and so assigns the same domains. Returns the attempt that this rank's rests on. */
static attempt *assign_domains(weft_comm *comm, attempt *device, attempt *host) {
  attempt *mine = device;
  comm->topology.domains = 0;
  for (int r = 0; r < comm->ranks; r++) comm->members[r].domain = -1;
  for (int first = 0, clique[WEFT_MAX_DOMAIN]; first < comm->ranks; first++) {
    if (comm->members[first].domain >= 0) continue;
    attempt *better =
        gather_clique(comm, host, first, clique) > gather_clique(comm, device, first, clique) ? host : device;
    for (int i = gather_clique(comm, better, first, clique); i--;) {
      comm->members[clique[i]].domain = comm->topology.domains;
      if (clique[i] == comm->rank) mine = better;
    }
    comm->topology.domains++;
  }
  return mine;
}

/* Takes the domain's mappings over from the attempt, and agrees on the domain's worst link and most crowded device. */
static weft_status adopt_domain(weft_comm *comm, attempt *t, bool in_host_memory) {
  struct finding {
    weft_link link;
    int ranks_on_device;
  } mine = {in_host_memory ? WEFT_LINK_HOST : WEFT_LINK_LOCAL, 0};
  for (int r = 0; r < comm->ranks; r++) {
    if (!weft_is_neighbour(comm, r)) continue;
    weft_member *member = &comm->members[r];
    const uint8_t *uuid = t->everyone[r].uuid;
    bool same_device = !memcmp(uuid, t->everyone[comm->rank].uuid, sizeof t->everyone->uuid);
    member->mapping = t->members[r].mapping;
    member->control = t->members[r].control;
    weft_atomics atomics = same_device ? WEFT_ATOMICS_PRESENT : weft_gpu_atomics(comm->device, uuid);
    member->atomics = !in_host_memory && atomics == WEFT_ATOMICS_PRESENT;
    t->members[r].mapping = NULL;
    /* Taking a slow link for a fast one costs far less than the reverse, so an unknown one counts as fast. */
    if (!same_device) mine.link = MAX(mine.link, atomics == WEFT_ATOMICS_ABSENT ? WEFT_LINK_PEER : WEFT_LINK_FABRIC);
    comm->topology.domain_ranks++;
  }
  for (int r = 0; r < comm->ranks; r++)
    mine.ranks_on_device += !memcmp(t->everyone[r].uuid, t->everyone[comm->rank].uuid, sizeof t->everyone->uuid);

  WEFT_SCOPED struct finding *all = calloc(comm->ranks, sizeof *all);
  WEFT_TRY(weft_vote(comm->bootstrap, all ? WEFT_OK : weft_not_ok(weft_system_error("list the ranks"))));
  WEFT_TRY(weft_bootstrap_allgather(comm->bootstrap, &mine, all, sizeof mine));
  for (int r = 0; r < comm->ranks; r++) {
    if (!weft_is_neighbour(comm, r)) continue;
    comm->topology.link = MAX(comm->topology.link, MIN(all[r].link, WEFT_LINK_HOST));
    comm->topology.ranks_per_device = MAX(comm->topology.ranks_per_device, all[r].ranks_on_device);
  }
  return WEFT_OK;
}

/* Whether ranks are in different domains for another reason than their host ids. */
static bool might_join_more(const weft_comm *comm, const attempt *t) {
  for (int first = 0, domain = 0; first < comm->ranks; first++) {
    if (comm->members[first].domain != domain) continue;
    for (int r = first + 1; r < comm->ranks; r++)
      if (comm->members[r].domain != domain && have_one_host_id(t, r, first)) return true;
    domain++;
  }
  return false;
}

static weft_status try_and_choose(weft_comm *comm, attempt *device, attempt *host) {
  WEFT_TRY(run_attempt(comm, device, false));
  attempt *chosen = assign_domains(comm, device, host);
  if (might_join_more(comm, device)) {
    WEFT_TRY(run_attempt(comm, host, true));
    chosen = assign_domains(comm, device, host);
  }
  memcpy(comm->obstacle, device->obstacle, sizeof comm->obstacle);
  if (chosen == host && *device->obstacle)
    weft_log(WEFT_LOG_WARN, "rank %d: falling back to host memory, for want of peer access to %s", comm->rank,
             device->obstacle);
  else if (*chosen->obstacle) weft_log(WEFT_LOG_INFO, "rank %d: in another domain is %s", comm->rank, chosen->obstacle);
  return adopt_domain(comm, chosen, chosen == host);
}

weft_status weft_domain_form(weft_comm *comm) {
  attempt device = {0}, host = {0};
  weft_status status = try_and_choose(comm, &device, &host);
  end_attempt(comm, &device);
  end_attempt(comm, &host);
  return status;
}
