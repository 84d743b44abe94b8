#include "runtime/bootstrap/launcher.h"

#include <string.h>

/* The variables by which a launcher describes a job. */
typedef struct launcher {
  const char *rank, *ranks, *local_rank;
  const char *local_ranks, *machines; /* either may show that the job is on one machine */
  const char *marks[2];               /* together they tell this job from others */
} launcher;

enum { WEFT_RUN, TORCHRUN, OPEN_MPI, PMI, SRUN, LAUNCHERS };

/* A launcher that runs inside another, as torchrun does inside srun, comes before it. */
static const launcher launchers[LAUNCHERS] = {
    {"WEFT_RANK", "WEFT_RANKS", "WEFT_LOCAL_RANK", NULL, NULL, {NULL}},
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", NULL, {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE",
     NULL,
     {"OMPI_MCA_orte_precondition_transports", "PMIX_NAMESPACE"}},
    {"PMI_RANK",
     "PMI_SIZE",
     "MPI_LOCALRANKID",
     "MPI_LOCALNRANKS",
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID",
     "SLURM_STEP_NUM_TASKS",
     "SLURM_LOCALID",
     NULL,
     "SLURM_STEP_NUM_NODES",
     {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static const launcher *find_launcher(void) {
  for (const launcher *l = launchers; l < launchers + LAUNCHERS; l++)
    if (weft_setting(l->rank) && weft_setting(l->ranks)) return l;
  return NULL;
}

bool weft_is_launched(void) { return find_launcher(); }

static bool is_other_than(const char *name, const char *value) {
  return name && strcmp(weft_setting(name) ?: value, value) != 0;
}

/* A variable by which a launcher's description is there in part, or NULL. `ranks` is what the job would have. */
static const char *find_part(const launcher *l, int64_t ranks) {
  /* Slurm calls a batch script rank 0, though it is alone. */
  bool in_batch = l == &launchers[SRUN] && weft_setting("SLURM_JOB_ID") && !is_other_than(l->rank, "0");
  if (weft_setting(l->rank) && !in_batch) return l->rank;
  if (ranks == 1 ? is_other_than(l->ranks, "1") : !!weft_setting(l->ranks)) return l->ranks;
  if (is_other_than(l->local_rank, "0")) return l->local_rank;
  return is_other_than(l->local_ranks, "1") ? l->local_ranks : NULL;
}

/* A process that has part of a description must not take itself for the whole job. Scripts do set WORLD_SIZE under
 * srun, so a part is let pass where an outer launcher describes a job of several ranks. */
static weft_status refuse_parts(const launcher *found, int64_t ranks) {
  for (const launcher *l = launchers; l < (found ?: launchers + LAUNCHERS); l++) {
    const char *part = ranks == 1 || l == &launchers[WEFT_RUN] ? find_part(l, ranks) : NULL;
    if (!part || (ranks > 1 && part == l->local_rank)) continue;
    return WEFT_ERROR(WEFT_INVALID, "%s is set, but %s is not; set both %s and %s, or unset %s to run alone", part,
                      weft_setting(l->rank) ? l->ranks : l->rank, l->rank, l->ranks, part);
  }
  return WEFT_OK;
}

weft_status weft_placement_get(weft_placement *placement) {
  WEFT_REQUIRE(placement, "weft_placement_get needs a place for its answer");
  const launcher *found = find_launcher();
  int64_t rank = 0, ranks = 1;
  if (found) WEFT_TRY(weft_setting_number(found->ranks, 1, WEFT_MAX_RANKS, &ranks));
  if (found) WEFT_TRY(weft_setting_number(found->rank, 0, ranks - 1, &rank));
  WEFT_TRY(refuse_parts(found, ranks));
  int64_t local_rank = rank;
  /* srun's PMI says everything but this. */
  const char *local = found && found->machines && !weft_setting(found->local_rank) ? "SLURM_LOCALID"
                      : found                                                      ? found->local_rank
                                                                                   : NULL;
  if (local) WEFT_TRY(weft_setting_number(local, 0, ranks - 1, &local_rank));
  *placement = (weft_placement){(int)rank, (int)ranks, (int)local_rank};
  return WEFT_OK;
}

static uint64_t job_mark(const launcher *found) {
  uint64_t hash = WEFT_HASH_START;
  for (int i = 0; i < 2 && found->marks[i]; i++) {
    const char *text = weft_setting(found->marks[i]);
    if (text) hash = weft_hash(hash, text, strlen(text) + 1);
  }
  return hash;
}

/* MPICH's launcher gives a job no name. But each rank has a socket to the process that has started all of its
 * machine's, and the kernel says which that is. */
static weft_status mark_by_starter(uint64_t *mark) {
  int64_t fd = -1;
  struct ucred starter;
  WEFT_TRY(weft_setting_number("PMI_FD", 0, INT32_MAX, &fd));
  if (!getsockopt((int)fd, SOL_SOCKET, SO_PEERCRED, &starter, &(socklen_t){sizeof starter}))
    *mark = weft_hash(*mark, &starter.pid, sizeof starter.pid);
  return WEFT_OK;
}

/* The first host of a Slurm list such as "gpu[03-05,9],cpu1". */
static void first_slurm_host(const char *list, char *host, size_t capacity) {
  size_t used = 0;
  for (const char *at = list; *at && *at != ',' && used + 1 < capacity; at++) {
    if (*at != '[') {
      host[used++] = *at;
      continue;
    }
    for (at++; *at >= '0' && *at <= '9' && used + 1 < capacity; at++) host[used++] = *at;
    if (!(at = strchr(at, ']'))) break;
  }
  host[used] = '\0';
}

weft_status weft_launcher_read(int ranks, weft_launcher *said) {
  const launcher *found = find_launcher();
  *said = (weft_launcher){0};
  if (!found) return WEFT_OK;
  int64_t all = 0, local = 0, machines = 0;
  WEFT_TRY(weft_setting_number(found->ranks, 1, WEFT_MAX_RANKS, &all));
  if (found->local_ranks) WEFT_TRY(weft_setting_number(found->local_ranks, 1, WEFT_MAX_RANKS, &local));
  if (found->machines) WEFT_TRY(weft_setting_number(found->machines, 1, WEFT_MAX_RANKS, &machines));
  said->ranks = (int)all;
  said->one_machine = local == all || local == ranks || machines == 1;
  said->mark = job_mark(found);
  if (found == &launchers[PMI] && said->one_machine) WEFT_TRY(mark_by_starter(&said->mark));

  const char *master = weft_setting("MASTER_ADDR"), *nodes = weft_setting("SLURM_STEP_NODELIST");
  if (master) snprintf(said->host, sizeof said->host, "%s", master);
  else if (nodes && found->machines) first_slurm_host(nodes, said->host, sizeof said->host);
  if (found == &launchers[TORCHRUN] && master && !strcmp(weft_setting("TORCHELASTIC_USE_AGENT_STORE") ?: "", "True"))
    WEFT_TRY(weft_setting_number("MASTER_PORT", 1, 65535, &said->store_port));
  /* Open MPI 4, which the second variable marks, draws its job key from /dev/urandom. */
  if (found == &launchers[OPEN_MPI] && weft_setting("OMPI_MCA_orte_hnp_uri"))
    said->secret = weft_setting("OMPI_MCA_orte_precondition_transports");
  return WEFT_OK;
}
