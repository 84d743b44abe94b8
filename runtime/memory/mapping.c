#include "runtime/memory/mapping.h"

#include "runtime/base/process.h"
#include "runtime/gpu/host_memory.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static weft_mapping *mappings;
static weft_mapping *being_opened; /* stand-ins, with only an exporter and an id */
static pthread_cond_t opened = PTHREAD_COND_INITIALIZER;
static uint64_t last_id = UINT64_C(1) << 63; /* far above the vendors' ids */

/* A child has no right to its parent's device memory, and the lock's holder is not there to release it. */
static void forget_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  opened = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  mappings = being_opened = NULL;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static void lock_table(void) {
  pthread_once(&once, watch_forks);
  pthread_mutex_lock(&lock);
}

weft_mapping *weft_mappings_lock(void) { return lock_table(), mappings; }
void weft_mappings_unlock(void) { pthread_mutex_unlock(&lock); }
uint64_t weft_mapping_new_id(void) { return ++last_id; }

void weft_region_release(const weft_region *region) {
  int code = errno;
  weft_device_scope scope;
  if (weft_device_enter(region->device, &scope) != WEFT_OK) return; /* the process is ending, and takes it along */
  if (region->host) weft_host_release(region);
  else weft_gpu_release(region);
  weft_device_leave(&scope);
  errno = code;
}

/* Takes the region, also on failure. An `id` of 0 asks for a new one. */
static weft_status enter(weft_region region, uint64_t exporter, uint64_t id, weft_mapping **entered) {
  weft_mapping *mapping = malloc(sizeof *mapping);
  if (!mapping) weft_region_release(&region);
  WEFT_ENSURE(mapping, "keep track of an allocation");
  *mapping = (weft_mapping){region, exporter, id ?: weft_mapping_new_id(), .holds = 1, .next = mappings};
  *entered = mappings = mapping;
  return WEFT_OK;
}

static bool contains(const weft_mapping *mapping, const void *pointer) {
  return (uintptr_t)pointer - (uintptr_t)mapping->region.base < mapping->region.bytes;
}

weft_status weft_mapping_alloc(size_t bytes, bool in_host_memory, weft_mapping **mapping) {
  WEFT_REQUIRE(bytes && bytes <= PTRDIFF_MAX, "cannot allocate %zu bytes; ask for a size from 1 to the memory's",
               bytes);
  weft_region region;
  int device;
  WEFT_TRY(weft_device_get(&device));
  WEFT_TRY(in_host_memory ? weft_host_alloc(bytes, &region) : weft_gpu_alloc(bytes, &region));
  region.device = device;
  region.registrable = !in_host_memory;
  lock_table();
  weft_status status = enter(region, weft_process_id(), 0, mapping);
  pthread_mutex_unlock(&lock);
  return status;
}

static weft_status find_or_adopt(void *pointer, size_t bytes, weft_mapping **found) {
  for (weft_mapping *mapping = mappings; mapping; mapping = mapping->next) {
    /* The user may have freed adopted memory since, so its address proves nothing. */
    if (mapping->region.origin == WEFT_ADOPTED || !contains(mapping, pointer)) continue;
    WEFT_REQUIRE(mapping->region.origin == WEFT_ALLOCATED, "%p is another process's memory; let that one share it",
                 pointer);
    WEFT_REQUIRE(bytes <= (size_t)(mapping->region.base + mapping->region.bytes - (char *)pointer),
                 "%zu bytes from %p run past the end of their allocation", bytes, pointer);
    WEFT_REQUIRE(!mapping->saved, "%p is memory of a comm that is suspended; resume it first", pointer);
    mapping->resident = true;
    mapping->holds++;
    *found = mapping;
    return WEFT_OK;
  }
  weft_region region;
  WEFT_TRY(weft_gpu_adopt(pointer, bytes, &region));
  return enter(region, weft_process_id(), region.id, found);
}

weft_status weft_mapping_of(void *pointer, size_t bytes, weft_mapping **mapping) {
  WEFT_REQUIRE(pointer && bytes && bytes <= PTRDIFF_MAX, "cannot share %zu bytes at %p; give some device memory", bytes,
               pointer);
  lock_table();
  weft_status status = find_or_adopt(pointer, bytes, mapping);
  pthread_mutex_unlock(&lock);
  return status;
}

static weft_mapping **link_to_stand_in(uint64_t exporter, uint64_t id) {
  weft_mapping **link = &being_opened;
  while (*link && ((*link)->exporter != exporter || (*link)->id != id)) link = &(*link)->next;
  return link;
}

/* Opening can wait for the exporter, so it gives up the lock. Some kinds of handle must not open one allocation twice,
 * so others that want this one wait. */
static weft_status open_unlocked(uint64_t exporter, uint64_t id, weft_open_fn *open, const void *context,
                                 weft_region *region) {
  weft_mapping stand_in = {.exporter = exporter, .id = id, .next = being_opened};
  being_opened = &stand_in;
  pthread_mutex_unlock(&lock);
  weft_status status = open(context, region);
  pthread_mutex_lock(&lock);
  *link_to_stand_in(exporter, id) = stand_in.next;
  pthread_cond_broadcast(&opened);
  return status;
}

static weft_status find_or_open(uint64_t exporter, uint64_t id, weft_open_fn *open, const void *context,
                                weft_mapping **found) {
  int device;
  WEFT_TRY(weft_device_get(&device));
  bool own = exporter == weft_process_id();
  while (*link_to_stand_in(exporter, id)) pthread_cond_wait(&opened, &lock);
  for (weft_mapping *mapping = mappings; mapping; mapping = mapping->next) {
    if (mapping->exporter != exporter || mapping->id != id) continue;
    bool usable = mapping->region.device == device || mapping->region.host;
    if (!usable && !own) continue;
    if (!usable) WEFT_TRY(weft_gpu_grant(&mapping->region, device));
    mapping->granted |= (uint64_t)!usable << device % 64;
    mapping->holds++;
    *found = mapping;
    return WEFT_OK;
  }
  WEFT_REQUIRE(!own, "the handle's memory has been freed");
  weft_region region;
  WEFT_TRY(open_unlocked(exporter, id, open, context, &region));
  region.device = device;
  return enter(region, exporter, id, found);
}

weft_status weft_mapping_open(uint64_t exporter, uint64_t id, weft_open_fn *open, const void *context,
                              weft_mapping **mapping) {
  lock_table();
  weft_status status = find_or_open(exporter, id, open, context, mapping);
  pthread_mutex_unlock(&lock);
  return status;
}

void weft_mapping_hold(weft_mapping *mapping) {
  lock_table();
  mapping->holds++;
  pthread_mutex_unlock(&lock);
}

void weft_mapping_lend(weft_mapping *mapping) {
  lock_table();
  mapping->loans++;
  pthread_mutex_unlock(&lock);
}

static bool release_waits(const weft_region *region) {
  return region->host || (region->legacy && region->origin != WEFT_ADOPTED);
}

static bool release(weft_mapping *mapping, bool may_wait) {
  lock_table();
  weft_mapping **link = &mappings;
  while (*link && *link != mapping) link = &(*link)->next;
  bool kept = *link && mapping->holds == 1 && !may_wait && release_waits(&mapping->region);
  bool last = *link && !kept && --mapping->holds == 0;
  if (last) *link = mapping->next;
  pthread_mutex_unlock(&lock);
  if (!last) return !kept;
  weft_region_release(&mapping->region);
  free(mapping->saved);
  free(mapping);
  return true;
}

void weft_mapping_release(weft_mapping *mapping) { release(mapping, true); }
bool weft_mapping_release_at_once(weft_mapping *mapping) { return release(mapping, false); }

weft_status weft_alloc(size_t bytes, void **pointer) {
  WEFT_REQUIRE(pointer, "weft_alloc needs a place for the pointer");
  int device;
  weft_mapping *mapping;
  WEFT_TRY(weft_device_get(&device));
  WEFT_ON_DEVICE(device);
  WEFT_TRY(weft_mapping_alloc(bytes, false, &mapping));
  weft_mapping_lend(mapping);
  *pointer = mapping->region.base;
  return WEFT_OK;
}

weft_status weft_free(void *pointer) {
  if (!pointer) return WEFT_OK;
  lock_table();
  weft_mapping *mapping = mappings;
  while (mapping && !(mapping->loans && contains(mapping, pointer))) mapping = mapping->next;
  if (mapping) mapping->loans--;
  pthread_mutex_unlock(&lock);
  WEFT_REQUIRE(mapping, "%p did not come from weft_alloc or weft_import, or has been freed already", pointer);
  weft_mapping_release(mapping);
  return WEFT_OK;
}
