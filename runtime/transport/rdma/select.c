#include "runtime/transport/rdma/select.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "runtime/base/settings.h"

static weft_status read_signal(weft_rdma_signal *signal) {
  const char *text = weft_setting("WEFT_RDMA_SIGNAL") ?: "auto";
  *signal = !strcasecmp(text, "atomic")      ? WEFT_SIGNAL_ATOMIC
            : !strcasecmp(text, "immediate") ? WEFT_SIGNAL_IMMEDIATE
                                             : WEFT_SIGNAL_AUTO;
  WEFT_REQUIRE(*signal != WEFT_SIGNAL_AUTO || !strcasecmp(text, "auto"),
               "WEFT_RDMA_SIGNAL is \"%s\"; set it to auto, atomic or immediate", text);
  return WEFT_OK;
}

weft_status weft_rdma_settings_read(weft_rdma_settings *read) {
  weft_rdma_settings settings = {.devices = weft_setting("WEFT_RDMA_DEVICES"),
                                 .gid_index = -1,
                                 .queue_pairs = 4,
                                 .ack_timeout = 18,
                                 .retries = 6, /* the field holds 7, but Soft-RoCE takes that for no limit */
                                 .relaxed_ordering = 1,
                                 .gpu_direct = 1,
                                 .gdrcopy = 1,
                                 .data_direct = 1};
  WEFT_TRY(read_signal(&settings.signal));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_GID_INDEX", -1, WEFT_RDMA_MAX_GIDS - 1, &settings.gid_index));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_QUEUE_PAIRS", 1, 16, &settings.queue_pairs));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_TRAFFIC_CLASS", 0, 255, &settings.traffic_class));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_SERVICE_LEVEL", 0, 15, &settings.service_level));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_ACK_TIMEOUT", 1, 31, &settings.ack_timeout));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_RETRIES", 0, 7, &settings.retries));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_PKEY_INDEX", 0, UINT16_MAX, &settings.pkey_index));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_RELAXED_ORDERING", 0, 1, &settings.relaxed_ordering));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_GPU_DIRECT", 0, 1, &settings.gpu_direct));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_FLUSH", 0, 1, &settings.flush));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_GDRCOPY", 0, 1, &settings.gdrcopy));
  WEFT_TRY(weft_setting_number("WEFT_RDMA_DATA_DIRECT", 0, 1, &settings.data_direct));
  settings.are_nccls = (settings.devices || settings.gid_index >= 0) && !weft_setting_is_own("WEFT_RDMA_DEVICES") &&
                       !weft_setting_is_own("WEFT_RDMA_GID_INDEX");
  *read = settings;
  return WEFT_OK;
}

weft_gid_text weft_gid_format(const struct in6_addr *gid) {
  weft_gid_text out;
  if (IN6_IS_ADDR_V4MAPPED(gid)) inet_ntop(AF_INET, &gid->s6_addr[12], out.text, sizeof out.text);
  else inet_ntop(AF_INET6, gid, out.text, sizeof out.text);
  return out;
}

/* Items are `name` or `name:port`, with commas. A name is a prefix, unless the list starts with "=" or a port ends it.
 * A leading "^" turns the list round. */
static weft_status match(const char *list, const weft_rdma_port *port, bool *wanted) {
  bool avoid = *list == '^', whole = list[avoid] == '=', listed = false;
  for (const char *item = list + avoid + whole;; item++) {
    size_t length = strcspn(item, ":,");
    char *end = (char *)item + length;
    bool numbered = *end == ':';
    long number = numbered ? strtol(end + 1, &end, 10) : port->number;
    WEFT_REQUIRE(length && number > 0 && (!*end || *end == ',') && length <= strcspn(item, " ^="),
                 "WEFT_RDMA_DEVICES is \"%s\"; write it like mlx5, =mlx5_0,mlx5_2:1 or ^=mlx5_3", list);
    listed |= number == port->number && !strncmp(item, port->device, length) &&
              !((whole || numbered) && port->device[length]);
    if (!*(item = end)) break;
  }
  *wanted = listed != avoid;
  return WEFT_OK;
}

/* Higher is likelier to be reachable; 0 is of no use. RoCE v1 does not cross a router. */
static int merit(const weft_rdma_gid *gid) {
  const uint8_t *bytes = gid->address.s6_addr;
  bool v4 = IN6_IS_ADDR_V4MAPPED(&gid->address);
  if (v4 ? bytes[12] == 169 && bytes[13] == 254 : IN6_IS_ADDR_LINKLOCAL(&gid->address)) return 0;
  return 1 + v4 + 2 * gid->over_ip;
}

static const weft_rdma_gid *choose_gid(const weft_rdma_port *port, int64_t index) {
  if (index < 0 && !port->ethernet) index = 0;
  const weft_rdma_gid *best = NULL;
  for (const weft_rdma_gid *gid = port->gids; gid < port->gids + port->gid_count; gid++)
    if (index < 0 ? merit(gid) > (best ? merit(best) : 0) : gid->index == index) best = gid;
  return best;
}

/* Returns NULL, with the reason as the last error, if the port is of no use. */
static const weft_rdma_gid *examine(const weft_rdma_port *port, bool wanted, const weft_rdma_settings *settings) {
  const weft_rdma_gid *gid = choose_gid(port, settings->gid_index);
  if (!wanted) weft_set_last_error("is left out by WEFT_RDMA_DEVICES");
  else if (!port->reliable) weft_set_last_error("is neither InfiniBand nor RoCE");
  else if (!port->active) weft_set_last_error("is not active");
  else if (settings->signal == WEFT_SIGNAL_ATOMIC && !port->atomics)
    weft_set_last_error("lacks the atomics that WEFT_RDMA_SIGNAL asks for");
  else if (gid) return gid;
  else if (settings->gid_index >= 0) weft_set_last_error("has no GID at WEFT_RDMA_GID_INDEX=%ld", settings->gid_index);
  else if (!port->gid_count) weft_set_last_error("has no address");
  else
    weft_set_last_error("has only the link-local address %s (give it a routable one, or set WEFT_RDMA_GID_INDEX=%d)",
                        weft_gid_format(&port->gids[0].address).text, port->gids[0].index);
  return NULL;
}

static int depth(const char *path) {
  int parts = *path != '\0';
  for (; *path; path++) parts += *path == '/';
  return parts;
}

/* Links between the two, if they meet below a port of the host bridge. Any path through a CPU is longer. */
static int distance(const weft_pci_location *a, const weft_pci_location *b) {
  enum { SAME_BRIDGE = 1000, SAME_NODE, ANYWHERE };
  int shared = 0;
  for (size_t at = 0; a->path[at] && a->path[at] == b->path[at]; at++) shared += a->path[at] == '/';
  if (shared > 1) return depth(a->path) + depth(b->path) - 2 * shared;
  return shared ? SAME_BRIDGE : a->numa_node >= 0 && a->numa_node == b->numa_node ? SAME_NODE : ANYWHERE;
}

/* The second function must be the nearer one: otherwise it leads to another GPU. */
static bool has_data_direct(const weft_rdma_port *port, const weft_rdma_gpu *gpu, const weft_rdma_settings *settings) {
  return settings->gpu_direct && settings->data_direct && gpu->dma.two_paths && *port->data_direct.path &&
         distance(&port->data_direct, &gpu->location) < distance(&port->location, &gpu->location);
}

/* Lower is better: the nearest, then the fastest, then InfiniBand. */
static int64_t cost(const weft_rdma_port *port, const weft_rdma_gpu *gpu, const weft_rdma_settings *settings) {
  const weft_pci_location *location = has_data_direct(port, gpu, settings) ? &port->data_direct : &port->location;
  return ((int64_t)distance(location, &gpu->location) << 32) - 2 * (int64_t)port->gbps + port->ethernet;
}

weft_status weft_rdma_choose(const weft_rdma_port *ports, int count, const weft_rdma_gpu *gpu, int rank,
                             const weft_rdma_settings *settings, weft_rdma_choice *choice) {
  WEFT_SCOPED int *best = calloc(count + 1, sizeof *best);
  WEFT_ENSURE(best, "choose an RDMA port");
  char reasons[WEFT_MESSAGE_BYTES] = "";
  int ties = 0;
  bool any_is_up = false;
  int64_t lowest = INT64_MAX;
  for (int i = 0; i < count; i++) {
    bool wanted = true;
    if (settings->devices) WEFT_TRY(match(settings->devices, &ports[i], &wanted));
    any_is_up |= wanted && ports[i].reliable && ports[i].active;
    if (!examine(&ports[i], wanted, settings)) {
      size_t used = strlen(reasons);
      snprintf(reasons + used, sizeof reasons - used, "%s%s:%d %s", used ? "; " : "", ports[i].device, ports[i].number,
               weft_last_error());
      continue;
    }
    int64_t own = cost(&ports[i], gpu, settings);
    if (own < lowest) ties = 0;
    if (own <= lowest) best[ties++] = i;
    lowest = MIN(lowest, own);
  }
  bool named = (settings->devices && *settings->devices != '^') || (count && settings->gid_index >= 0);
  if (settings->are_nccls) named = any_is_up && settings->gid_index >= 0;
  if (!ties)
    return WEFT_ERROR(named ? WEFT_INVALID : WEFT_UNSUPPORTED, "no RDMA port can be used: %s",
                      count ? reasons : "this machine shows none; in a container, pass it /dev/infiniband");

  int chosen = best[rank % ties];
  *choice = (weft_rdma_choice){chosen, *choose_gid(&ports[chosen], settings->gid_index)};
  return WEFT_OK;
}

/* An atomic cannot wait for a flush, so a GPU that needs one needs its host to signal. */
weft_rdma_mode weft_rdma_choose_mode(const weft_rdma_port *port, const weft_rdma_gpu *gpu,
                                     const weft_rdma_settings *settings) {
  weft_rdma_mode mode = {.gpu_direct = settings->gpu_direct};
  mode.flushes = mode.gpu_direct && (settings->flush || !gpu->dma.orders_writes || gpu->dma.two_paths);
  mode.immediates =
      settings->signal == WEFT_SIGNAL_AUTO ? !port->atomics || mode.flushes : settings->signal == WEFT_SIGNAL_IMMEDIATE;
  mode.data_direct = mode.immediates && has_data_direct(port, gpu, settings);
  mode.peermem_first = gpu->dma.dmabuf_may_move && !mode.data_direct;
  return mode;
}
