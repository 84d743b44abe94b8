#include "runtime/peer/segment.h"

#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/transport/poller.h"

#define DESCRIPTOR_MAGIC UINT64_C(0x3167657374666577)

/* What a descriptor holds. Its owner checks every access, so the checksum only tells damage from a stale id. */
typedef struct contents {
  uint64_t magic;
  weft_segment_id id;
  uint64_t checksum;
} contents;

_Static_assert(sizeof(contents) == sizeof(weft_segment_descriptor), "a descriptor holds its contents");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static weft_segment *segments;

static void forget_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  segments = NULL;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static weft_segment_descriptor describe(weft_segment_id id) {
  contents c = {DESCRIPTOR_MAGIC, id, weft_hash(WEFT_HASH_START, &id, sizeof id)};
  weft_segment_descriptor descriptor;
  memcpy(&descriptor, &c, sizeof c);
  return descriptor;
}

weft_segment_descriptor weft_segment_describe(const weft_segment *segment) { return describe(segment->id); }

weft_status weft_segment_read(const weft_segment_descriptor *descriptor, weft_segment_id *id) {
  contents c;
  memcpy(&c, descriptor, sizeof c);
  weft_segment_descriptor right = describe(c.id);
  WEFT_REQUIRE(!memcmp(&right, descriptor, sizeof right),
               "the descriptor is damaged, or not a segment's; pass the %zu bytes of weft_segment_describe", sizeof c);
  *id = c.id;
  return WEFT_OK;
}

/* Takes the draft's mapping, also on failure. */
static weft_status enter(weft_segment draft, weft_segment **entered) {
  weft_segment *segment = malloc(sizeof *segment);
  weft_status status = segment ? weft_random(&draft.id, sizeof draft.id) : weft_system_error("register memory");
  if (!segment || status != WEFT_OK) return weft_mapping_release(draft.mapping), free(segment), weft_not_ok(status);
  *segment = draft;
  segment->process = weft_process_id();
  pthread_mutex_init(&segment->lock, NULL);
  pthread_mutex_lock(&lock);
  segment->next = segments;
  *entered = segments = segment;
  pthread_mutex_unlock(&lock);
  return WEFT_OK;
}

static weft_status check_range(const void *pointer, size_t bytes, weft_segment **place) {
  WEFT_REQUIRE(place, "a segment needs a place to be stored");
  WEFT_REQUIRE(pointer && bytes && bytes <= PTRDIFF_MAX && bytes <= UINTPTR_MAX - (uintptr_t)pointer,
               "cannot register %zu bytes at %p; give some memory", bytes, pointer);
  return WEFT_OK;
}

static weft_segment draft_on_device(weft_mapping *mapping, char *pointer, size_t bytes) {
  const weft_region *region = &mapping->region;
  char *host = weft_gpu_host_view(region);
  weft_memory memory = {pointer, host ? host + (pointer - region->base) : NULL, bytes, region};
  return (weft_segment){.memory = memory, .mapping = mapping, .device = region->device};
}

/* Managed memory, and a range of several allocations, cannot be mapped. The GPU can still copy them. */
weft_status weft_segment_register(void *pointer, size_t bytes, weft_segment **segment) {
  int device;
  weft_mapping *mapping;
  WEFT_TRY(check_range(pointer, bytes, segment));
  WEFT_TRY(weft_device_get(&device));
  WEFT_ON_DEVICE(device);
  weft_status status = weft_mapping_of(pointer, bytes, &mapping);
  if (status == WEFT_OK) return enter(draft_on_device(mapping, pointer, bytes), segment);
  if (status != WEFT_UNSUPPORTED) return status;
  WEFT_REQUIRE(weft_gpu_allocation_id((char *)pointer + bytes - 1),
               "%zu bytes from %p run past the end of their memory", bytes, pointer);
  weft_log(WEFT_LOG_INFO, "peers cannot map the segment at %p: %s", pointer, weft_last_error());
  return enter((weft_segment){.memory = {pointer, NULL, bytes}, .device = device}, segment);
}

/* A sandbox may forbid the question, which proves nothing. */
static bool is_readable(char *byte) {
  return process_vm_readv(getpid(), &(struct iovec){&(char){0}, 1}, 1, &(struct iovec){byte, 1}, 1, 0) == 1 ||
         errno != EFAULT;
}

weft_status weft_segment_register_host(void *pointer, size_t bytes, weft_segment **segment) {
  WEFT_TRY(check_range(pointer, bytes, segment));
  WEFT_REQUIRE(is_readable(pointer) && is_readable((char *)pointer + bytes - 1),
               "the %zu bytes at %p are not host memory; for device memory call weft_segment_register", bytes, pointer);
  return enter((weft_segment){.memory = {pointer, pointer, bytes}, .device = -1}, segment);
}

static weft_status clear(void *pointer, size_t bytes) {
  weft_stream stream;
  WEFT_TRY(weft_stream_create(&stream));
  weft_status status = weft_memset(pointer, 0, bytes, stream) ?: weft_stream_synchronize(stream);
  weft_stream_destroy(stream);
  return status;
}

weft_status weft_segment_alloc(size_t bytes, weft_segment **segment) {
  WEFT_REQUIRE(segment, "a segment needs a place to be stored");
  int device;
  weft_mapping *mapping;
  WEFT_TRY(weft_device_get(&device));
  WEFT_ON_DEVICE(device);
  WEFT_TRY(weft_mapping_alloc(bytes, false, &mapping));
  weft_status status = mapping->region.host ? WEFT_OK : clear(mapping->region.base, bytes);
  if (status != WEFT_OK) return weft_mapping_release(mapping), status;
  weft_segment draft = draft_on_device(mapping, mapping->region.base, bytes);
  draft.revocable = !mapping->region.legacy;
  return enter(draft, segment);
}

void *weft_segment_base(const weft_segment *segment) { return segment->memory.base; }

weft_segment *weft_segment_hold(weft_segment_id id) {
  pthread_mutex_lock(&lock);
  weft_segment *segment = segments;
  while (segment && !weft_same_secret(&segment->id, &id, sizeof id)) segment = segment->next;
  if (segment) segment->routes++;
  pthread_mutex_unlock(&lock);
  return segment;
}

void weft_segment_release(weft_segment *segment) {
  if (segment) segment->routes--;
}

weft_status weft_segment_offer(weft_segment *segment, weft_handle *handle) {
  const weft_memory *memory = &segment->memory;
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&segment->lock);
  segment->mapping->exported = true; /* so that no shrink gives it new backing, and leaves peers with the old */
  if (!segment->offer)
    status = weft_offer_mapping(segment->mapping, memory->base, memory->bytes, &segment->offer, &segment->handle);
  *handle = segment->handle;
  pthread_mutex_unlock(&segment->lock);
  return status;
}

/* Each peer's thread closes its own routes, and keeps the deadline. */
void weft_segment_destroy(weft_segment *segment) {
  if (!segment || segment->process != weft_process_id()) return;
  pthread_mutex_lock(&lock);
  weft_segment **link = &segments;
  while (*link != segment) link = &(*link)->next;
  *link = segment->next;
  pthread_mutex_unlock(&lock);
  segment->closing = true;
  for (weft_idle idle = {0}; segment->routes;) weft_idle_rest(&idle, NULL);
  weft_withdraw(segment->offer);
  weft_mapping_release(segment->mapping);
  free(segment);
}
