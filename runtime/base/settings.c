/* Reading the environment. */
#include "runtime/base/settings.h"

#include <ctype.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>

/* Each is followed by a space. Those of the Python package and of the build are among them. */
static const char names[] =
    "ADDRESS ALGORITHM ATOMICS BUILD_FLAGS BUILD_PYTHON BUILD_TARGETS CACHE_DIR CPU_JITTER_US CPU_SEED "
    "CPU_WARP_SIZE GRAPH_REGISTER HEARTBEAT_MS HIP_CLANG HOST_ID LOCAL_RANK LOG MAX_BLOCKS MOE_MAX_TOKENS MULTICAST "
    "NCCL_FORWARD NCCL_LIBRARY NETWORK NETWORK_PEERS NO_INSTALL ORDER PEER_ACCESS PLANS PLAN_SCRATCH_BYTES PLUGIN "
    "PROXY_SPIN_US RANK "
    "RANKS RDMA_ACK_TIMEOUT RDMA_DATA_DIRECT RDMA_DEVICES RDMA_FLUSH RDMA_GDRCOPY RDMA_GID_INDEX RDMA_GPU_DIRECT "
    "RDMA_LIBRARY RDMA_PKEY_INDEX RDMA_QUEUE_PAIRS RDMA_RELAXED_ORDERING RDMA_RETRIES RDMA_SERVICE_LEVEL RDMA_SIGNAL "
    "RDMA_TRAFFIC_CLASS "
    "SCRATCH_BYTES SECRET SOCKET_IFNAME STAGE STALL_MS TARGET TCP_CONNECTIONS TIMEOUT_MS TRACE TUNING ";

static const char prefix[] = "WEFT_", of_tests[] = "TEST_";
enum { PREFIX_BYTES = sizeof prefix - 1, NAME_BYTES = 64 };

static const char *(*default_of)(const char *name);

void weft_setting_defaults(const char *(*lookup)(const char *name)) { default_of = lookup; }

/* A copy that lasts as long as the process, as the environment does. */
static const char *keep(const char *text, size_t length) {
  typedef struct copy {
    struct copy *next;
    char text[];
  } copy;
  static copy *_Atomic copies;
  for (const copy *c = copies; c; c = c->next)
    if (!strncmp(c->text, text, length) && !c->text[length]) return c->text;
  /* NOLINTNEXTLINE(clang-analyzer-optin.taint.TaintedAlloc): the text is in memory already */
  copy *made = calloc(1, sizeof *made + length + 1);
  if (!made) return text;
  memcpy(made->text, text, length);
  made->next = copies;
  while (!atomic_compare_exchange_weak(&copies, &made->next, made)) {
  }
  return made->text;
}

/* Files of variables, such as Docker's, pass on their quotes and carriage returns. */
static const char *trim(const char *text, bool lasts) {
  if (!text) return NULL;
  const char *end = strchr(text, '\0');
  while (isspace((unsigned char)*text)) text++;
  while (end > text && isspace((unsigned char)end[-1])) end--;
  if (end - text >= 2 && (*text == '"' || *text == '\'') && end[-1] == *text) text++, end--;
  if (text == end) return NULL;
  return *end || !lasts ? keep(text, end - text) : text;
}

const char *weft_setting(const char *name) {
  return trim(getenv(name), true) ?: default_of ? trim(default_of(name), false) : NULL;
}

bool weft_setting_is_own(const char *name) { return trim(getenv(name), true); }

/* The characters to insert, delete, replace or swap with the next, to make one name of the other. */
static int edit_distance(const char *a, const char *b) {
  int m = (int)strlen(a), n = (int)strlen(b), edits[m + 1][n + 1];
  for (int i = 0; i <= m; i++) {
    for (int j = 0; j <= n; j++) {
      int least = i + j;
      if (i && j) least = MIN(MIN(edits[i - 1][j], edits[i][j - 1]) + 1, edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) least = MIN(least, edits[i - 2][j - 2] + 1);
      edits[i][j] = least;
    }
  }
  return edits[m][n];
}

/* Finds the nearest name that `given` is a slip away from, is a large part of, or adds _LEVEL to. */
static bool find_nearest(const char *given, char nearest[NAME_BYTES]) {
  int best = INT_MAX;
  for (const char *next = names; *next; next = strchr(next, ' ') + 1) {
    char name[NAME_BYTES];
    int length = snprintf(name, sizeof name, "%.*s", (int)strcspn(next, " "), next);
    int distance = edit_distance(given, name);
    bool near = distance <= 1 + length / 4 ||
                (2 * (int)strlen(given) >= length - 1 && strlen(given) > 3 && strstr(name, given)) ||
                (!strncmp(given, name, length) && !strcmp(given + length, "_LEVEL"));
    if (!near || distance >= best) continue;
    best = distance;
    memcpy(nearest, name, length + 1);
  }
  return best != INT_MAX;
}

bool weft_setting_is_unknown(const char *entry, weft_unknown_setting *unknown) {
  int length = (int)strcspn(entry, "=");
  if (strncasecmp(entry, prefix, PREFIX_BYTES) != 0 || !strncmp(entry + PREFIX_BYTES, of_tests, strlen(of_tests)))
    return false;
  if (!entry[length] || !entry[length + 1]) return false;
  char capitals[NAME_BYTES] = "", nearest[NAME_BYTES];
  length = MIN(length, NAME_BYTES - 1);
  for (int i = 0; i < length; i++) capitals[i] = (char)toupper((unsigned char)entry[i]);
  unknown->misspelt = find_nearest(capitals + PREFIX_BYTES, nearest);
  if (unknown->misspelt && !strcmp(nearest, capitals + PREFIX_BYTES) && !strncmp(entry, capitals, length)) return false;
  snprintf(unknown->finding, sizeof unknown->finding, "%.*s is no setting of weft's, and has no effect", length, entry);
  if (unknown->misspelt) snprintf(unknown->remedy, sizeof unknown->remedy, "did you mean WEFT_%s?", nearest);
  else snprintf(unknown->remedy, sizeof unknown->remedy, "docs/settings.md lists those that there are");
  return true;
}
