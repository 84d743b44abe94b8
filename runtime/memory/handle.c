#include "runtime/memory/handle.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/gpu/host_memory.h"
#include "runtime/memory/backing.h"
#include "runtime/memory/fd_passing.h"

#define HANDLE_MAGIC 0x31686577U

/* What a weft_handle holds. */
typedef struct contents {
  uint32_t magic, in_host_memory;
  uint64_t exporter, id;
  uint64_t allocation_bytes, offset, bytes;
  weft_fd_server_address fd_server;
  weft_ipc_handle ipc;
} contents;

_Static_assert(sizeof(contents) <= sizeof(weft_handle), "a handle holds its contents");

struct weft_offer {
  weft_mapping *mapping;
  weft_fd_server *fd_server;
};

static const char *const kind_names[WEFT_HANDLE_KINDS] = {"descriptor", "fabric", "legacy"};

static weft_status fill_in(weft_offer *offer, contents *c) {
  const weft_region *region = &offer->mapping->region;
  int fd = -1;
  if (region->host) {
    WEFT_ENSURE((fd = fcntl(region->fd, F_DUPFD_CLOEXEC, 0)) >= 0, "offer memory");
    c->ipc.kinds = 1U << WEFT_HANDLE_DESCRIPTOR;
  } else {
    WEFT_TRY(weft_gpu_export(region, &c->ipc, &fd));
  }
  return fd >= 0 ? weft_fd_server_start(fd, &offer->fd_server, &c->fd_server) : WEFT_OK;
}

weft_status weft_offer_mapping(weft_mapping *mapping, const void *pointer, size_t bytes, weft_offer **made,
                               weft_handle *handle) {
  const weft_region *region = &mapping->region;
  WEFT_ON_DEVICE(region->device);
  weft_offer *offer = malloc(sizeof *offer);
  WEFT_ENSURE(offer, "offer memory");
  *offer = (weft_offer){mapping, NULL};
  weft_mapping_hold(mapping);
  contents c = {HANDLE_MAGIC,  region->host != NULL, mapping->exporter,
                mapping->id,   region->bytes,        (const char *)pointer - region->base,
                .bytes = bytes};
  weft_status status = fill_in(offer, &c);
  if (status != WEFT_OK) return weft_withdraw(offer), status;
  *handle = (weft_handle){{0}};
  memcpy(handle, &c, sizeof c);
  *made = offer;
  return WEFT_OK;
}

weft_status weft_export(void *pointer, size_t bytes, weft_offer **offer, weft_handle *handle) {
  WEFT_REQUIRE(offer && handle, "weft_export needs places for the offer and the handle");
  int device;
  weft_mapping *mapping;
  WEFT_TRY(weft_device_get(&device));
  WEFT_ON_DEVICE(device);
  WEFT_TRY(weft_mapping_of(pointer, bytes, &mapping));
  mapping->exported = true;
  weft_status status = weft_offer_mapping(mapping, pointer, bytes, offer, handle);
  weft_mapping_release(mapping);
  return status;
}

void weft_withdraw(weft_offer *offer) {
  if (!offer) return;
  weft_fd_server_stop(offer->fd_server);
  weft_mapping_release(offer->mapping);
  free(offer);
}

static weft_status open_by(const contents *c, weft_handle_kind kind, weft_region *region) {
  int fd = -1;
  if (kind == WEFT_HANDLE_DESCRIPTOR) WEFT_TRY(weft_fd_server_fetch(&c->fd_server, &fd));
  weft_status status = c->in_host_memory ? weft_host_open(fd, c->allocation_bytes, region)
                                         : weft_gpu_open(&c->ipc, kind, fd, c->allocation_bytes, region);
  if (fd >= 0) close(fd);
  return status;
}

/* The error has each kind's reason, and the status of the first. */
static weft_status open_by_any(const void *context, weft_region *region) {
  const contents *c = context;
  weft_status first = WEFT_OK;
  char reasons[WEFT_MESSAGE_BYTES] = "";
  for (int kind = 0; kind < WEFT_HANDLE_KINDS; kind++) {
    if (!(c->ipc.kinds >> kind & 1)) continue;
    weft_status status = open_by(c, kind, region);
    if (status == WEFT_OK) {
      weft_log(WEFT_LOG_DEBUG, "opened %lu bytes by %s handle%s", c->allocation_bytes, kind_names[kind], reasons);
      return WEFT_OK;
    }
    size_t used = strlen(reasons);
    snprintf(reasons + used, sizeof reasons - used, "; by %s handle: %s", kind_names[kind], weft_last_error());
    if (first == WEFT_OK) first = status;
  }
  if (first != WEFT_OK) return WEFT_ERROR(first, "cannot open the memory%s", reasons);
  return WEFT_ERROR(WEFT_UNSUPPORTED, "this memory cannot be shared with another process; allocate it with weft_alloc");
}

weft_status weft_import_mapping(const weft_handle *handle, weft_mapping **held, char **pointer, size_t *bytes) {
  contents c;
  memcpy(&c, handle, sizeof c);
  WEFT_REQUIRE(c.magic == HANDLE_MAGIC, "the handle is not one that weft_export made");
  weft_mapping *mapping;
  WEFT_TRY(weft_mapping_open(c.exporter, c.id, open_by_any, &c, &mapping));
  if (c.offset >= mapping->region.bytes || c.bytes > mapping->region.bytes - c.offset) {
    weft_mapping_release(mapping);
    return WEFT_ERROR(WEFT_INVALID, "the handle's range lies outside its allocation");
  }
  *held = mapping;
  *pointer = mapping->region.base + c.offset;
  *bytes = c.bytes;
  return WEFT_OK;
}

weft_status weft_import(const weft_handle *handle, void **pointer) {
  WEFT_REQUIRE(handle && pointer, "weft_import needs a handle and a place for the pointer");
  int device;
  weft_mapping *mapping;
  char *start;
  size_t bytes;
  WEFT_TRY(weft_device_get(&device));
  WEFT_ON_DEVICE(device);
  WEFT_TRY(weft_import_mapping(handle, &mapping, &start, &bytes));
  weft_mapping_lend(mapping);
  *pointer = start;
  return WEFT_OK;
}

const char *weft_handle_kind_name(weft_handle_kind kind) { return kind_names[kind]; }

static contents contents_of(const weft_handle *handle) {
  contents c;
  memcpy(&c, handle, sizeof c);
  return c;
}

weft_status weft_import_again(const weft_handle *handle, weft_mapping *mapping) {
  contents c = contents_of(handle);
  WEFT_REQUIRE(
      c.magic == HANDLE_MAGIC && c.exporter == mapping->exporter && c.allocation_bytes == mapping->region.bytes,
      "the handle is for another allocation");
  return weft_mapping_reopen(mapping, c.id, open_by_any, &c);
}

void weft_handle_identity(const weft_handle *handle, uint64_t *exporter, uint64_t *id) {
  contents c = contents_of(handle);
  *exporter = c.exporter;
  *id = c.id;
}

bool weft_handle_offers(const weft_handle *handle, weft_handle_kind kind) {
  return contents_of(handle).ipc.kinds >> kind & 1;
}

weft_status weft_handle_try(const weft_handle *handle, weft_handle_kind kind) {
  contents c = contents_of(handle);
  weft_region region = {0};
  WEFT_TRY(open_by(&c, kind, &region));
  if (region.host) weft_host_release(&region);
  else weft_gpu_release(&region);
  return WEFT_OK;
}
