/* Mappings that no registration needs any more. To close a legacy IPC handle waits for the process's kernels, and
 * holds up its launches meanwhile. So it is put off until that cannot deadlock, or until the program trims. */
#include "runtime/comm/activity.h"
#include "runtime/comm/registrar_state.h"

typedef struct weft_retired {
  struct weft_retired *next;
  weft_mapping *mapping;
} weft_retired;

/* Without memory for its entry the mapping is lost, which is better than a wait here. */
void weft_retire(weft_registrar *registrar, weft_mapping *mapping) {
  weft_retired *entry = weft_mapping_release_at_once(mapping) ? NULL : malloc(sizeof *entry);
  if (!entry) return;
  pthread_mutex_lock(&registrar->retired_lock);
  *entry = (weft_retired){registrar->retired, mapping};
  registrar->retired = entry;
  pthread_mutex_unlock(&registrar->retired_lock);
}

static bool release_one(weft_registrar *registrar) {
  pthread_mutex_lock(&registrar->retired_lock);
  weft_retired *entry = registrar->retired;
  if (entry) registrar->retired = entry->next;
  pthread_mutex_unlock(&registrar->retired_lock);
  if (!entry) return false;
  weft_mapping_release(entry->mapping);
  free(entry);
  registrar->has_released = true;
  return true;
}

void weft_retired_release(weft_registrar *registrar) {
  while (release_one(registrar)) {
  }
}

/* Drops those that are in use again, and returns whether any are left. */
static bool sift(weft_registrar *registrar) {
  pthread_mutex_lock(&registrar->retired_lock);
  for (weft_retired **link = &registrar->retired, *entry; (entry = *link);) {
    if (weft_mapping_release_at_once(entry->mapping)) *link = entry->next, free(entry);
    else link = &entry->next;
  }
  bool any = registrar->retired;
  pthread_mutex_unlock(&registrar->retired_lock);
  return any;
}

/* One at a time, so that a call waits for no more than one. */
void weft_retired_release_if_safe(weft_registrar *registrar, bool knows_replays) {
  for (bool more = sift(registrar); more && weft_activity_pause(knows_replays); weft_activity_resume())
    more = release_one(registrar);
}

size_t weft_retired_bytes(weft_registrar *registrar, const weft_handle *handle) {
  size_t bytes = 0;
  bool among = false;
  uint64_t exporter, id;
  weft_handle_identity(handle, &exporter, &id);
  pthread_mutex_lock(&registrar->retired_lock);
  for (const weft_retired *entry = registrar->retired; entry; entry = entry->next) {
    if (entry->mapping->exporter != exporter) continue;
    bytes += entry->mapping->region.bytes;
    among |= entry->mapping->id == id;
  }
  pthread_mutex_unlock(&registrar->retired_lock);
  return among ? 0 : bytes;
}
