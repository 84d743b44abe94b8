#include "bindings/nccl/ids.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <weft/elastic.h>

_Static_assert(sizeof(ncclUniqueId) == sizeof(weft_id), "one id is the other");

/* With NCCL_COMM_ID, an id is this prefix and then the address. So every rank that makes one has the same. */
static const char address_prefix[] = "at ";

static const char *address_in(const ncclUniqueId *id) {
  bool is_address = !strncmp(id->internal, address_prefix, strlen(address_prefix)) && memchr(id, '\0', sizeof *id);
  return is_address ? id->internal + strlen(address_prefix) : NULL;
}

static void print_version(void) {
  if (weft_nccl_logs() || !strcasecmp(weft_setting("NCCL_DEBUG") ?: "", "VERSION"))
    fprintf(stderr, "weft stands in for NCCL version %d.%d.%d, on %s\n", NCCL_VERSION_CODE / 10000,
            NCCL_VERSION_CODE / 100 % 100, NCCL_VERSION_CODE % 100, weft_target());
}

static void announce(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, print_version);
}

ncclResult_t weft_nccl_id_create(ncclUniqueId *id) {
  announce();
  return weft_nccl_result(weft_id_create(NULL, (weft_id *)id));
}

static ncclResult_t get_id(ncclUniqueId *id) {
  const char *address = weft_setting("NCCL_COMM_ID");
  if (!address || !id) return weft_nccl_id_create(id);
  announce();
  const char *colon = strrchr(address, ':');
  char *end = NULL;
  long port = colon && colon > address ? strtol(colon + 1, &end, 10) : 0;
  size_t room = sizeof *id - sizeof address_prefix;
  REQUIRE(port > 0 && port <= UINT16_MAX && !*end && strlen(address) <= room,
          "NCCL_COMM_ID is \"%s\"; set it to host:port or [IPv6 address]:port, in up to %zu bytes", address, room);
  *id = (ncclUniqueId){{0}};
  snprintf(id->internal, sizeof id->internal, "%s%s", address_prefix, address);
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return weft_nccl_report(get_id(id)); }

void weft_nccl_id_discard(const ncclUniqueId *id) {
  if (address_in(id)) return;
  weft_bootstrap *alone;
  /* If the rendezvous has ended, another program may have its port by now, and never answer. */
  weft_options options = {sizeof options, 0, 1, (const weft_id *)id, .timeout_ms = 10000};
  if (weft_bootstrap_create(&options, &alone) == WEFT_OK) weft_bootstrap_destroy(alone);
  else weft_log(WEFT_LOG_INFO, "a spare id could not be closed: %s", weft_last_error());
}

ncclResult_t weft_nccl_meet(weft_comm *parent, const ncclUniqueId *id, int rank, int ranks, weft_comm **made) {
  const char *address = address_in(id);
  weft_options options = {sizeof options, rank, ranks, address ? NULL : (const weft_id *)id, address, .hold = 1};
  options.no_multicast = ranks == 2; /* PyTorch makes a comm for each pair, which would gain nothing by it */
  ncclResult_t result =
      weft_nccl_result(parent ? weft_comm_grow(parent, &options, made) : weft_comm_create(&options, made));
  if (result == ncclSuccess || !address) return result;
  return FAILURE(result, "with NCCL_COMM_ID=%s: %s", address, weft_last_error());
}
