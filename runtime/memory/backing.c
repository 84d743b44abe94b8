#include "runtime/memory/backing.h"

#include "runtime/gpu/host_memory.h"

bool weft_mapping_renewable(const weft_mapping *mapping) {
  return mapping->region.origin == WEFT_ALLOCATED && !mapping->region.legacy && !mapping->exported;
}

static bool is_suspendable(const weft_mapping *mapping) {
  return weft_mapping_renewable(mapping) && !mapping->resident;
}

static weft_status copy(const weft_region *region, void *to, const void *from, weft_stream stream) {
  WEFT_TRY(weft_memcpy(to, from, region->bytes, stream));
  return weft_stream_synchronize(stream);
}

static weft_status remap(weft_mapping *mapping, weft_region *other, uint64_t id) {
  weft_region *region = &mapping->region;
  WEFT_TRY(region->host ? weft_host_remap(region, other) : weft_gpu_remap(region, other));
  for (int device = 0; device < 64; device++)
    if (mapping->granted >> device & 1) WEFT_TRY(weft_gpu_grant(region, device));
  mapping->id = id;
  mapping->vacant = false;
  return WEFT_OK;
}

/* This and the next three need the table's lock. */
static weft_status renew(weft_mapping *mapping, const void *contents, weft_stream stream) {
  const weft_region *region = &mapping->region;
  weft_region other;
  WEFT_TRY((region->host ? weft_host_alloc : weft_gpu_alloc)(region->bytes, &other));
  other.device = region->device;
  weft_status status = copy(region, other.base, contents, stream) ?: remap(mapping, &other, weft_mapping_new_id());
  weft_region_release(&other);
  return status;
}

static weft_status save(weft_mapping *mapping, weft_stream stream) {
  if (!is_suspendable(mapping)) return WEFT_OK;
  WEFT_ENSURE(mapping->saved = malloc(mapping->region.bytes), "keep the contents of device memory on the host");
  return copy(&mapping->region, mapping->saved, mapping->region.base, stream);
}

static weft_status vacate(weft_mapping *mapping) {
  if (mapping->vacant) return WEFT_OK;
  mapping->vacant = true; /* also after an error, which may have left it half unmapped */
  return mapping->region.host ? weft_host_vacate(&mapping->region) : weft_gpu_vacate(&mapping->region);
}

static weft_status restore(weft_mapping *mapping, weft_stream stream) {
  if (mapping->vacant) WEFT_TRY(renew(mapping, mapping->saved, stream));
  free(mapping->saved);
  mapping->saved = NULL;
  return WEFT_OK;
}

static weft_status vacate_if_saved(weft_mapping *mapping, weft_stream unused) {
  return (void)unused, mapping->saved ? vacate(mapping) : WEFT_OK;
}

static weft_status for_each(const void *owner, weft_status (*change)(weft_mapping *, weft_stream), weft_stream stream) {
  weft_status status = WEFT_OK;
  for (weft_mapping *mapping = weft_mappings_lock(); mapping && status == WEFT_OK; mapping = mapping->next)
    if (mapping->owner == owner) status = change(mapping, stream);
  weft_mappings_unlock();
  return status;
}

weft_status weft_mappings_save(const void *owner, weft_stream stream) { return for_each(owner, save, stream); }
weft_status weft_mappings_vacate(const void *owner) { return for_each(owner, vacate_if_saved, NULL); }
weft_status weft_mappings_restore(const void *owner, weft_stream stream) { return for_each(owner, restore, stream); }

weft_memory_use weft_mappings_measure(const void *owner) {
  weft_memory_use use = {0};
  for (const weft_mapping *mapping = weft_mappings_lock(); mapping; mapping = mapping->next)
    if (mapping->owner == owner)
      *(is_suspendable(mapping) ? &use.suspendable_bytes : &use.resident_bytes) += mapping->region.bytes;
  weft_mappings_unlock();
  return use;
}

/* One that is vacant gets new backing when it is restored. */
weft_status weft_mapping_renew(weft_mapping *mapping, weft_stream stream) {
  weft_mappings_lock();
  weft_status status = mapping->vacant ? WEFT_OK : renew(mapping, mapping->region.base, stream);
  weft_mappings_unlock();
  return status;
}

weft_status weft_mapping_vacate(weft_mapping *mapping) {
  weft_mappings_lock();
  weft_status status = vacate(mapping);
  weft_mappings_unlock();
  return status;
}

/* Opening can wait for the exporter, so it is done without the lock. */
weft_status weft_mapping_reopen(weft_mapping *mapping, uint64_t id, weft_open_fn *open, const void *context) {
  weft_region other;
  WEFT_TRY(open(context, &other));
  other.device = mapping->region.device;
  weft_mappings_lock();
  weft_status status = mapping->vacant ? remap(mapping, &other, id) : WEFT_OK;
  weft_mappings_unlock();
  weft_region_release(&other);
  return status;
}
