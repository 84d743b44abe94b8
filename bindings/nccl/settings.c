/* NCCL's variables and a comm's config, as the defaults of weft's settings. */
#include "bindings/nccl/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/binding.h>

#include "bindings/nccl/comm.h"
#include "bindings/nccl/variables.h"

static __thread struct {
  ncclComm_t comm, child;
} working;

void weft_nccl_work_for(ncclComm_t comm, ncclComm_t child) { working.comm = comm, working.child = child; }

static bool gives_up(void) {
  return (working.comm && working.comm->aborted) || (working.child && working.child->aborted);
}

static const ncclConfig_t *config(void) {
  ncclComm_t comm = working.child ?: working.comm;
  return comm ? &comm->config : &weft_nccl_unset_config;
}

/* Each of these rules reads one variable of NCCL's, and gives weft's value or NULL. weft_setting copies that. */

static __thread char value[2048];

static const char *decimal(int64_t number) {
  if (number < 0) return NULL;
  snprintf(value, sizeof value, "%" PRId64, number);
  return value;
}

/* NCCL passes over the empty items of a list. */
static const char *list(const char *name) {
  size_t length = 0;
  for (const char *c = weft_setting(name) ?: ""; *c && length < sizeof value - 1; c++)
    if (*c != ',' || (length && c[1] && c[1] != ',')) value[length++] = *c;
  value[length] = '\0';
  return length ? value : NULL;
}

static const char *number(const char *name) { return decimal(weft_nccl_number(name, -1)); }
static const char *off_if_zero(const char *name) { return weft_nccl_number(name, 1) ? NULL : "0"; }
static const char *off_if_set(const char *name) { return weft_nccl_number(name, 0) ? "0" : NULL; }
static const char *tcp_if_set(const char *name) { return weft_nccl_number(name, 0) ? "tcp" : NULL; }

/* A level says how far apart two devices may be, and the lowest allows none. */
static const char *off_if_local(const char *name) {
  return strcasecmp(weft_setting(name) ?: "", "LOC") ? off_if_zero(name) : "0";
}

/* The NIC takes only the low bits of these. The config's one class stands for both, on whichever fabric. */
static const char *low_bits(int64_t given, int64_t limit) { return decimal(given < 0 ? -1 : given % limit); }
static int64_t class_of(const char *name) {
  int64_t given = weft_nccl_number(name, -1);
  return given < 0 ? config()->trafficClass : given;
}
static const char *traffic_class(const char *name) { return low_bits(class_of(name), 256); }
static const char *service_level(const char *name) { return low_bits(class_of(name), 16); }
static const char *retries(const char *name) { return low_bits(weft_nccl_number(name, -1), 8); }

/* 0, and anything past the range, mean for ever. The longest is over two hours. */
static const char *ack_timeout(const char *name) {
  int64_t exponent = weft_nccl_number(name, -1);
  return decimal(exponent ? MIN(exponent, 31) : 31);
}

static const char *queue_pairs(const char *name) { return decimal(MIN(weft_nccl_number(name, 0), 16) ?: -1); }

/* Any other name is that of a plugin, for which weft takes the best network that it has. */
static const char *network(const char *name) {
  const char *given = weft_setting(name) ?: config()->netName ?: "";
  return !strcasecmp(given, "Socket") ? "tcp" : !strcasecmp(given, "IB") ? "rdma" : NULL;
}

static const char *multicast(const char *name) {
  return config()->nvlsHostMode & ncclNvlsHostModeDisableTransport ? "0" : off_if_zero(name);
}

static const char *log_level(const char *name) {
  static const char *const levels[][2] = {{"WARN", "warn"}, {"INFO", "info"}, {"TRACE", "debug"}};
  const char *asked = weft_setting(name) ?: "";
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
    if (!strcasecmp(asked, levels[i][0])) return levels[i][1];
  return NULL;
}

typedef struct translation {
  const char *own, *theirs;
  const char *(*rule)(const char *name);
} translation;

/* Of those for one setting, the first that gives a value counts. */
static const translation translations[] = {
    {"WEFT_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", list},
    {"WEFT_NETWORK", "NCCL_NET", network},
    {"WEFT_NETWORK", "NCCL_IB_DISABLE", tcp_if_set},
    {"WEFT_RDMA_DEVICES", "NCCL_IB_HCA", list},
    {"WEFT_RDMA_GID_INDEX", "NCCL_IB_GID_INDEX", number},
    {"WEFT_RDMA_PKEY_INDEX", "NCCL_IB_PKEY", number},
    {"WEFT_RDMA_TRAFFIC_CLASS", "NCCL_IB_TC", traffic_class},
    {"WEFT_RDMA_SERVICE_LEVEL", "NCCL_IB_SL", service_level},
    {"WEFT_RDMA_ACK_TIMEOUT", "NCCL_IB_TIMEOUT", ack_timeout},
    {"WEFT_RDMA_RETRIES", "NCCL_IB_RETRY_CNT", retries},
    {"WEFT_RDMA_QUEUE_PAIRS", "NCCL_IB_QPS_PER_CONNECTION", queue_pairs},
    {"WEFT_RDMA_RELAXED_ORDERING", "NCCL_IB_PCI_RELAXED_ORDERING", off_if_zero},
    {"WEFT_RDMA_DATA_DIRECT", "NCCL_IB_DATA_DIRECT", off_if_zero},
    {"WEFT_RDMA_GPU_DIRECT", "NCCL_NET_GDR_LEVEL", off_if_local},
    {"WEFT_PEER_ACCESS", "NCCL_P2P_DISABLE", off_if_set},
    {"WEFT_PEER_ACCESS", "NCCL_P2P_LEVEL", off_if_local},
    {"WEFT_MULTICAST", "NCCL_NVLS_ENABLE", multicast},
    {"WEFT_GRAPH_REGISTER", "NCCL_GRAPH_REGISTER", off_if_zero},
    {"WEFT_LOG", "NCCL_DEBUG", log_level},
    {NULL},
};

enum { MOST_SCRATCH = 192 << 20 };

/* PyTorch makes a comm for each group of one rank, which has nobody to stage data for. The rings to other domains are a
 * share of the scratch and bound the bytes in flight, so a comm with more than the usual 128 peers gets more. */
size_t weft_nccl_scratch_bytes(int ranks) {
  if (weft_setting("WEFT_SCRATCH_BYTES")) return 0;
  return ranks == 1 ? 16 << 20 : ranks <= 128 ? 0 : ranks <= 256 ? MOST_SCRATCH / 2 : MOST_SCRATCH;
}

/* NCCL lets a rank send to every other. This is as many as the scratch has rings for, and a comm takes only what its
 * ranks need. */
static const char *network_peers(void) {
  int64_t scratch_bytes = MOST_SCRATCH;
  weft_setting_number("WEFT_SCRATCH_BYTES", 0, INT64_MAX, &scratch_bytes);
  return decimal(MIN(scratch_bytes / 8192, 8192));
}

static const char *default_of(const char *name) {
  if (!strncmp(name, "NCCL_", strlen("NCCL_"))) return weft_nccl_variable_in_files(name);
  const char *found;
  for (const translation *t = translations; t->own; t++)
    if (!strcmp(name, t->own) && (found = t->rule(t->theirs))) return found;
  if (!strcmp(name, "WEFT_NETWORK_PEERS")) return network_peers();
  return !strcmp(name, "WEFT_TIMEOUT_MS") ? "0" : NULL; /* NCCL's users count on a rank being waited for */
}

static bool is_in_effect(const translation *t) {
  const char *own = getenv(t->own);
  return !(own && *own) && weft_setting(t->theirs) && t->rule(t->theirs);
}

static void rename_settings(char *message, size_t capacity) {
  for (const translation *t = translations; t->own; t++) {
    size_t old_length = strlen(t->own), new_length = strlen(t->theirs);
    for (char *at = message; (at = strstr(at, t->own)); at++) {
      const char *rest = at + old_length;
      if (*rest == '_' || isalnum((unsigned char)*rest)) continue;
      if (strlen(message) - old_length + new_length >= capacity || !is_in_effect(t)) break;
      memmove(at + new_length, rest, strlen(rest) + 1);
      memcpy(at, t->theirs, new_length);
    }
  }
}

/* Ahead of the constructors that read settings. */
__attribute__((constructor(101))) static void adopt_settings(void) {
  static const weft_library_hooks hooks = {rename_settings, gives_up};
  weft_setting_defaults(default_of);
  weft_library_set_hooks(&hooks);
}
