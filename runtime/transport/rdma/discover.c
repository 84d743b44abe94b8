#include "runtime/transport/rdma/discover.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/transport/rdma/loader.h"

/* The number that a sysfs file starts with, or -1. */
static int read_number(const char *folder, const char *name) {
  char path[2 * PATH_MAX], text[32] = "";
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return -1;
  int number = fgets(text, sizeof text, file) ? (int)strtol(text, NULL, 10) : -1;
  fclose(file);
  return number;
}

weft_pci_location weft_pci_locate(const char *folder) {
  weft_pci_location location = {.numa_node = read_number(folder, "numa_node")};
  char path[PATH_MAX];
  const char *bridge = realpath(folder, path) ? strstr(path, "/pci") : NULL;
  if (bridge) snprintf(location.path, sizeof location.path, "%s", bridge + 1);
  return location;
}

weft_status weft_rdma_discover_gpu(int device, weft_rdma_gpu *gpu) {
  weft_gpu_dma dma;
  WEFT_TRY(weft_gpu_describe_dma(device, &dma));
  char pci[WEFT_PCI_ADDRESS_BYTES], folder[PATH_MAX];
  WEFT_TRY(weft_gpu_pci_address(device, pci));
  snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", pci);
  /* The partitions of an AMD GPU give function numbers that the bus does not have. */
  if (*pci && access(folder, F_OK) != 0) folder[strlen(folder) - 1] = '0';
  *gpu = (weft_rdma_gpu){dma, *pci ? weft_pci_locate(folder) : (weft_pci_location){.numa_node = -1}};
  return WEFT_OK;
}

static weft_pci_location find_data_direct(struct ibv_context *context) {
  char folder[PATH_MAX] = "/sys/";
  size_t used = strlen(folder);
  if (weft_mlx5.mlx5dv_is_supported && weft_mlx5.mlx5dv_is_supported(context->device) &&
      !weft_mlx5.mlx5dv_get_data_direct_sysfs_path(context, folder + used, sizeof folder - used))
    return weft_pci_locate(folder);
  return (weft_pci_location){.numa_node = -1};
}

/* The table is asked for whole, since it is mostly gaps. A queue pair can name only the first 256 entries. */
static weft_status list_gids(struct ibv_context *context, size_t capacity, weft_rdma_port *ports) {
  capacity = MIN(capacity, UINT16_MAX / sizeof(struct ibv_gid_entry)); /* all that one request to the kernel holds */
  WEFT_SCOPED struct ibv_gid_entry *entries = calloc(capacity + 1, sizeof *entries);
  WEFT_ENSURE(entries, "list an RDMA device's addresses");
  ssize_t count = capacity ? weft_verbs._ibv_query_gid_table(context, entries, capacity, 0, sizeof *entries) : 0;
  errno = (int)-count;
  WEFT_ENSURE(count >= 0, "list an RDMA device's addresses");
  for (const struct ibv_gid_entry *entry = entries; entry < entries + count; entry++) {
    if (entry->gid_index >= WEFT_RDMA_MAX_GIDS) continue;
    weft_rdma_port *port = &ports[entry->port_num - 1];
    weft_rdma_gid *gid = &port->gids[port->gid_count++];
    *gid = (weft_rdma_gid){(int)entry->gid_index, entry->gid_type == IBV_GID_TYPE_ROCE_V2};
    memcpy(&gid->address, entry->gid.raw, sizeof gid->address);
  }
  return WEFT_OK;
}

static weft_status add_ports(struct ibv_context *context, weft_rdma_port **ports, int *count) {
  const struct ibv_device *device = context->device;
  struct ibv_device_attr abilities;
  WEFT_ENSURE(!(errno = weft_verbs.ibv_query_device(context, &abilities)), "describe an RDMA device");
  weft_rdma_port *grown = reallocarray(*ports, *count + abilities.phys_port_cnt + 1, sizeof *grown);
  WEFT_ENSURE(grown, "list RDMA ports");
  *ports = grown;

  char folder[PATH_MAX], rate[32];
  snprintf(folder, sizeof folder, "%s/device", device->ibdev_path);
  size_t gid_entries = 0;
  for (int number = 1; number <= abilities.phys_port_cnt; number++) {
    struct ibv_port_attr state;
    WEFT_TRY(weft_verbs_query_port(context, number, &state));
    snprintf(rate, sizeof rate, "ports/%d/rate", number);
    weft_rdma_port *port = &grown[*count + number - 1];
    *port = (weft_rdma_port){.number = number,
                             .active = state.state == IBV_PORT_ACTIVE,
                             .ethernet = state.link_layer == IBV_LINK_LAYER_ETHERNET,
                             .atomics = abilities.atomic_cap != IBV_ATOMIC_NONE,
                             .reliable = device->transport_type == IBV_TRANSPORT_IB,
                             .gbps = read_number(device->ibdev_path, rate),
                             .location = weft_pci_locate(folder),
                             .data_direct = find_data_direct(context)};
    snprintf(port->device, sizeof port->device, "%s", device->name);
    gid_entries += state.gid_tbl_len;
  }
  WEFT_TRY(list_gids(context, gid_entries, grown + *count));
  *count += abilities.phys_port_cnt;
  return WEFT_OK;
}

/* The library's order changes from one boot to the next. */
static int by_name(const void *left, const void *right) {
  const weft_rdma_port *a = left, *b = right;
  return strverscmp(a->device, b->device) ?: a->number - b->number;
}

weft_status weft_rdma_discover(weft_rdma_port **surveyed, int *surveyed_count) {
  WEFT_TRY(weft_verbs_load());
  struct ibv_device **devices = weft_verbs.ibv_get_device_list(NULL);
  WEFT_ENSURE(devices || errno == ENOSYS || errno == EPERM, "list RDMA devices");
  weft_rdma_port *ports = NULL;
  int count = 0;
  weft_status status = WEFT_OK;
  for (struct ibv_device **device = devices; device && *device && status != WEFT_EXHAUSTED; device++) {
    /* A container sees devices that it may not open, and one broken device should not hide the others. */
    struct ibv_context *context = weft_verbs.ibv_open_device(*device);
    status = context ? add_ports(context, &ports, &count) : weft_system_error("open it");
    if (status != WEFT_OK) weft_log(WEFT_LOG_WARN, "passing over %s: %s", (*device)->name, weft_last_error());
    if (context) weft_verbs.ibv_close_device(context);
  }
  if (devices) weft_verbs.ibv_free_device_list(devices);
  if (status == WEFT_EXHAUSTED) return free(ports), status;
  if (count) qsort(ports, count, sizeof *ports, by_name);
  *surveyed = ports;
  *surveyed_count = count;
  return WEFT_OK;
}

weft_status weft_rdma_open_device(const char *name, struct ibv_context **opened) {
  struct ibv_device **devices = weft_verbs.ibv_get_device_list(NULL), **device = devices;
  WEFT_ENSURE(devices, "list RDMA devices");
  while (*device && strcmp((*device)->name, name) != 0) device++;
  errno = ENODEV;
  struct ibv_context *context = *device ? weft_verbs.ibv_open_device(*device) : NULL;
  weft_status status = context ? WEFT_OK : weft_system_error("open an RDMA device");
  weft_verbs.ibv_free_device_list(devices);
  if (context) *opened = context;
  return status;
}
