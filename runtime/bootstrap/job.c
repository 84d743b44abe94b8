#include "runtime/bootstrap/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_TIMEOUT_MS = 600000, DEFAULT_HEARTBEAT_MS = 60000 };

static weft_status resolve(const char *host, int64_t port, weft_job *job, weft_address *address) {
  char text[NI_MAXHOST + 16];
  snprintf(text, sizeof text, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, (int)port);
  return weft_address_parse(text, job->interface, address);
}

/* The launcher's own port is taken, so the job's mark picks one, below those that the system hands out. */
static weft_status read_address(const char *given, const weft_launcher *said, weft_job *job) {
  if (given) return weft_address_parse(given, job->interface, &job->rendezvous.address);
  if (said->one_machine || job->ranks == 1) return WEFT_OK;
  WEFT_REQUIRE(*said->host, "the launcher does not say where rank 0 is; set WEFT_ADDRESS to host:port on its machine");
  return resolve(said->host, (int64_t)(20000 + said->mark % 9000), job, &job->rendezvous.address);
}

/* Something must keep strangers out: the kernel on one machine, and otherwise a secret that nobody can guess. */
static weft_status read_rendezvous(const weft_options *options, weft_job *job) {
  if (options->id) {
    memcpy(&job->rendezvous, options->id, sizeof job->rendezvous);
    job->hosted = true;
    return WEFT_OK;
  }
  weft_launcher said = {0}; /* ranks that give both their places and an address may be of several launchers' jobs */
  if (!options->address || !options->ranks) WEFT_TRY(weft_launcher_read(job->ranks, &said));
  const char *given = options->address ?: weft_setting("WEFT_ADDRESS");
  if (given && job->ranks > said.ranks) said = (weft_launcher){0}; /* and these must be, or else are threads */
  const char *secret = options->secret && *options->secret ? options->secret : weft_setting("WEFT_SECRET");
  weft_address *address = &job->rendezvous.address;
  WEFT_TRY(read_address(given, &said, job));
  WEFT_REQUIRE(
      job->ranks == 1 || !weft_address_is_wildcard(address),
      "%s names no machine; give every rank the same address: one of rank 0's machine, or 127.0.0.1 if all are on it",
      weft_address_format(address).text);

  if (job->ranks == 1 || (said.one_machine && !(given && secret)) || weft_address_is_loopback(address)) {
    weft_address_text name = given ? weft_address_format(address) : (weft_address_text){""};
    *address = weft_address_local(given ? weft_hash(WEFT_HASH_START, name.text, strlen(name.text)) : said.mark);
  } else if (said.store_port && !(given && secret)) {
    WEFT_TRY(resolve(said.host, said.store_port, job, &job->store));
    if (!given) *address = (weft_address){0};
    snprintf(job->store_key, sizeof job->store_key, "/weft/%" PRIx64 "/%d", said.mark, ntohs(address->v4.sin_port));
  } else {
    secret = secret ?: said.secret;
    WEFT_REQUIRE(secret,
                 "a job that meets at %s needs a secret, or anyone who reaches that address could join it; set "
                 "WEFT_SECRET to one random value for all ranks, as by `export WEFT_SECRET=$(openssl rand -hex 16)` "
                 "before srun or `mpirun -x WEFT_SECRET`. On one machine, an address on 127.0.0.1 needs none",
                 weft_address_format(address).text);
  }
  WEFT_REQUIRE(!secret || strlen(secret) <= WEFT_SECRET_BYTES, "the secret may have up to %d bytes", WEFT_SECRET_BYTES);
  if (secret) memcpy(job->rendezvous.secret, secret, strlen(secret));
  if (options->secret) memcpy(job->given_secret, options->secret, strlen(options->secret));
  return WEFT_OK;
}

static weft_status read_placement(const weft_options *options, weft_placement *place) {
  *place = (weft_placement){options->rank, options->ranks, 0};
  if (options->ranks || options->rank) return WEFT_OK;
  WEFT_TRY(weft_placement_get(place));
  const char *way = options->id                    ? "an id"
                    : options->allgather           ? "an allgather callback"
                    : options->address             ? "an address"
                    : weft_setting("WEFT_ADDRESS") ? "WEFT_ADDRESS"
                                                   : NULL;
  WEFT_REQUIRE(!way || weft_is_launched(),
               "%s says how the ranks meet, but no launcher says which of them this is; give the options rank and "
               "ranks, or set WEFT_RANK and WEFT_RANKS",
               way);
  return WEFT_OK;
}

weft_status weft_interface_read(const char *given, char interface[WEFT_INTERFACE_BYTES]) {
  if (!given) given = weft_setting("WEFT_SOCKET_IFNAME");
  WEFT_REQUIRE(snprintf(interface, WEFT_INTERFACE_BYTES, "%s", given ? given : "") < WEFT_INTERFACE_BYTES,
               "the list of interfaces may have up to %d bytes", WEFT_INTERFACE_BYTES - 1);
  return WEFT_OK;
}

weft_status weft_job_set_timeout(weft_job *job, int64_t timeout_ms) {
  WEFT_REQUIRE(timeout_ms >= WEFT_NO_DEADLINE && timeout_ms <= INT32_MAX,
               "timeout_ms is %" PRId64 "; give up to %d, or WEFT_NO_DEADLINE", timeout_ms, INT32_MAX);
  if (timeout_ms) job->timeout_ms = timeout_ms == WEFT_NO_DEADLINE ? 0 : timeout_ms;
  return WEFT_OK;
}

/* Overwrites what the options give. */
static weft_status read_terms(const weft_options *options, weft_job *job) {
  WEFT_TRY(weft_job_set_timeout(job, options->timeout_ms));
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
  WEFT_REQUIRE(!options.id || !memcmp(options.id, &(uint32_t){WEFT_RENDEZVOUS_MAGIC}, sizeof(uint32_t)),
               "the id is not one that weft_id_create made");
  weft_placement place;
  WEFT_TRY(read_placement(&options, &place));
  WEFT_REQUIRE(place.ranks <= WEFT_MAX_RANKS && place.rank >= 0 && place.rank < place.ranks,
               "there is no rank %d of %d; ranks count from 0, and a job has from 1 to %d", place.rank, place.ranks,
               WEFT_MAX_RANKS);

  int64_t timeout_ms = DEFAULT_TIMEOUT_MS;
  if (!options.timeout_ms) WEFT_TRY(weft_setting_number("WEFT_TIMEOUT_MS", 0, INT32_MAX, &timeout_ms));
  *job = (weft_job){.rank = place.rank,
                    .ranks = place.ranks,
                    .allgather = options.allgather,
                    .context = options.context,
                    .by_environment = !options.id && !options.address && !options.allgather,
                    .timeout_ms = timeout_ms,
                    .heartbeat_ms = DEFAULT_HEARTBEAT_MS,
                    .stall_ms = WEFT_DEFAULT_STALL_MS};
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
  memcpy(job->given_secret, parent->given_secret, sizeof job->given_secret);
  return read_terms(&options, job);
}
