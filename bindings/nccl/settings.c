/* NCCL's settings, as the defaults of weft's. */
#include <string.h>
#include <strings.h>
#include <weft/support.h>

static const char *log_level(void) {
  static const char *const levels[][2] = {{"WARN", "warn"}, {"INFO", "info"}, {"TRACE", "debug"}};
  const char *asked = weft_setting("NCCL_DEBUG") ?: "";
  for (size_t i = 0; i < sizeof levels / sizeof *levels; i++)
    if (!strcasecmp(asked, levels[i][0])) return levels[i][1];
  return NULL;
}

static const char *default_of(const char *name) {
  static const char *const spelled_alike[][2] = {{"WEFT_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"},
                                                 {"WEFT_RDMA_DEVICES", "NCCL_IB_HCA"},
                                                 {"WEFT_RDMA_GID_INDEX", "NCCL_IB_GID_INDEX"},
                                                 {"WEFT_MAX_BLOCKS", "NCCL_MAX_CTAS"}};
  for (size_t i = 0; i < sizeof spelled_alike / sizeof *spelled_alike; i++)
    if (!strcmp(name, spelled_alike[i][0])) return weft_setting(spelled_alike[i][1]);
  if (!strcmp(name, "WEFT_NETWORK")) return strcmp(weft_setting("NCCL_IB_DISABLE") ?: "0", "0") ? "tcp" : NULL;
  if (!strcmp(name, "WEFT_GRAPH_REGISTER")) return strcmp(weft_setting("NCCL_GRAPH_REGISTER") ?: "1", "0") ? NULL : "0";
  if (!strcmp(name, "WEFT_LOG")) return log_level();
  return !strcmp(name, "WEFT_TIMEOUT_MS") ? "0" : NULL; /* NCCL's users count on a rank being waited for */
}

/* Ahead of the constructors that read settings. */
__attribute__((constructor(101))) static void adopt_settings(void) { weft_setting_defaults(default_of); }
