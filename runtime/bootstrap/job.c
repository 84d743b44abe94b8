#include "runtime/bootstrap/job.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 600000, DEFAULT_HEARTBEAT_MS = 60000, DEFAULT_STALL_MS = 60000 };

/* The variables by which a launcher describes a job. */
typedef struct launcher {
  const char *rank, *ranks, *local_rank;
  const char *local_ranks, *machines; /* either may show that the job is on one machine */
  const char *marks[2];               /* together they tell this job from others */
} launcher;

/* A launcher that runs inside another, as torchrun does inside srun, comes before it. */
static const launcher launchers[] = {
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
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
    if (weft_setting(launchers[i].rank) && weft_setting(launchers[i].ranks)) return &launchers[i];
  return NULL;
}

weft_status weft_placement_get(weft_placement *placement) {
  WEFT_REQUIRE(placement, "weft_placement_get needs a place for its answer");
  const launcher *found = find_launcher();
  WEFT_REQUIRE(!weft_setting("WEFT_RANK") == !weft_setting("WEFT_RANKS"), "set both WEFT_RANK and WEFT_RANKS");
  int64_t rank = 0, ranks = 1;
  if (found) WEFT_TRY(weft_setting_number(found->ranks, 1, WEFT_MAX_RANKS, &ranks));
  if (found) WEFT_TRY(weft_setting_number(found->rank, 0, ranks - 1, &rank));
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
  for (int i = 0; found && i < 2 && found->marks[i]; i++) {
    const char *text = weft_setting(found->marks[i]);
    if (text) hash = weft_hash(hash, text, strlen(text) + 1);
  }
  return hash;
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

static weft_status launcher_address(const launcher *found, int ranks, char *text, size_t capacity) {
  int64_t local_ranks = 0, machines = 0;
  if (found && found->local_ranks) WEFT_TRY(weft_setting_number(found->local_ranks, 1, WEFT_MAX_RANKS, &local_ranks));
  if (found && found->machines) WEFT_TRY(weft_setting_number(found->machines, 1, WEFT_MAX_RANKS, &machines));
  char slurm_host[NI_MAXHOST];
  const char *host = local_ranks == ranks || machines == 1 ? "127.0.0.1" : weft_setting("MASTER_ADDR");
  if (!host && weft_setting("SLURM_STEP_NODELIST") && found && found->machines) {
    first_slurm_host(weft_setting("SLURM_STEP_NODELIST"), slurm_host, sizeof slurm_host);
    host = slurm_host;
  }
  WEFT_REQUIRE(host && found,
               "the launcher does not say where rank 0 is; set WEFT_ADDRESS to host:port on its machine");
  /* The launcher's own port is taken, so the job's mark picks one, below those that the system hands out. */
  snprintf(text, capacity, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, (int)(20000 + job_mark(found) % 9000));
  return WEFT_OK;
}

static weft_status read_rendezvous(const weft_options *options, weft_job *job) {
  if (options->id) {
    memcpy(&job->rendezvous, options->id, sizeof job->rendezvous);
    WEFT_REQUIRE(job->rendezvous.magic == WEFT_RENDEZVOUS_MAGIC, "the id is not one that weft_id_create made");
    job->hosted = true;
    return WEFT_OK;
  }
  const launcher *found = find_launcher();
  const char *secret = options->secret ? options->secret : weft_setting("WEFT_SECRET");
  WEFT_REQUIRE(!secret || strlen(secret) <= WEFT_SECRET_BYTES, "the secret may have up to %d bytes", WEFT_SECRET_BYTES);
  if (secret) memcpy(job->rendezvous.secret, secret, strlen(secret));
  else if (!options->address) snprintf((char *)job->rendezvous.secret, WEFT_SECRET_BYTES, "%" PRIx64, job_mark(found));

  char derived[NI_MAXHOST + 16];
  const char *address = options->address ? options->address : weft_setting("WEFT_ADDRESS");
  if (!address && job->ranks == 1) return WEFT_OK;
  if (!address) WEFT_TRY(launcher_address(found, job->ranks, derived, sizeof derived));
  return weft_address_parse(address ? address : derived, job->interface, &job->rendezvous.address);
}

weft_status weft_interface_read(const char *given, char interface[WEFT_INTERFACE_BYTES]) {
  if (!given) given = weft_setting("WEFT_SOCKET_IFNAME");
  WEFT_REQUIRE(snprintf(interface, WEFT_INTERFACE_BYTES, "%s", given ? given : "") < WEFT_INTERFACE_BYTES,
               "the list of interfaces may have up to %d bytes", WEFT_INTERFACE_BYTES - 1);
  return WEFT_OK;
}

/* Overwrites what the options give. */
static weft_status read_terms(const weft_options *options, weft_job *job) {
  WEFT_REQUIRE(options->timeout_ms >= WEFT_NO_DEADLINE && options->timeout_ms <= INT32_MAX,
               "timeout_ms is %" PRId64 "; give up to %d, or WEFT_NO_DEADLINE", options->timeout_ms, INT32_MAX);
  if (options->timeout_ms) job->timeout_ms = options->timeout_ms == WEFT_NO_DEADLINE ? 0 : options->timeout_ms;
  job->no_multicast = options->no_multicast;
  if (options->hold) job->hold = options->hold != WEFT_NO_HOLD;
  if (options->interface) WEFT_TRY(weft_interface_read(options->interface, job->interface));
  if (!options->host_id) return WEFT_OK;
  WEFT_REQUIRE(strlen(options->host_id) < WEFT_HOST_ID_BYTES, "host_id or WEFT_HOST_ID may have up to %d bytes",
               WEFT_HOST_ID_BYTES - 1);
  strncpy(job->host_id, options->host_id, WEFT_HOST_ID_BYTES - 1); /* it pads with zeros, and ids are compared whole */
  return WEFT_OK;
}

weft_status weft_job_read(const weft_options *given, weft_job *job) {
  weft_options options;
  WEFT_TRY(weft_settings_check());
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_REQUIRE(!!options.id + !!options.address + !!options.allgather <= 1,
               "give only one of the options id, address and allgather");
  weft_placement place = {options.rank, options.ranks, 0};
  if (!options.ranks && !options.rank) WEFT_TRY(weft_placement_get(&place));
  WEFT_REQUIRE(place.ranks <= WEFT_MAX_RANKS && place.rank >= 0 && place.rank < place.ranks,
               "there is no rank %d of %d; ranks count from 0, and a job has from 1 to %d", place.rank, place.ranks,
               WEFT_MAX_RANKS);

  *job = (weft_job){.rank = place.rank,
                    .ranks = place.ranks,
                    .allgather = options.allgather,
                    .context = options.context,
                    .timeout_ms = DEFAULT_TIMEOUT_MS,
                    .heartbeat_ms = DEFAULT_HEARTBEAT_MS,
                    .stall_ms = DEFAULT_STALL_MS};
  if (!options.timeout_ms) WEFT_TRY(weft_setting_number("WEFT_TIMEOUT_MS", 0, INT32_MAX, &job->timeout_ms));
  WEFT_TRY(weft_setting_number("WEFT_HEARTBEAT_MS", 0, INT32_MAX, &job->heartbeat_ms));
  WEFT_TRY(weft_setting_number("WEFT_STALL_MS", 0, INT32_MAX, &job->stall_ms));
  if (!options.interface) WEFT_TRY(weft_interface_read(NULL, job->interface));
  if (!options.host_id) options.host_id = weft_setting("WEFT_HOST_ID");
  WEFT_TRY(read_terms(&options, job));
  return options.allgather ? WEFT_OK : read_rendezvous(&options, job);
}

weft_status weft_job_inherit(const weft_job *parent, const weft_options *given, weft_job *job) {
  weft_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_REQUIRE(
      !options.rank && !options.ranks && !options.id && !options.address && !options.secret && !options.allgather,
      "a child's ranks meet by way of its parent; give only the options interface, timeout_ms, hold, "
      "host_id and no_multicast");
  *job = (weft_job){.timeout_ms = parent->timeout_ms,
                    .heartbeat_ms = parent->heartbeat_ms,
                    .stall_ms = parent->stall_ms,
                    .hold = parent->hold,
                    .is_child = true};
  memcpy(job->host_id, parent->host_id, sizeof job->host_id);
  return read_terms(&options, job);
}
