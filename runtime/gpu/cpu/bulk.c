/* Bulk copies on the CPU target. Each reads and writes only when a wait demands it, so that a kernel that lacks the
 * wait goes wrong here as it might on a GPU. */
#include <string.h>

#include "runtime/gpu/cpu/device.h"

struct weft_bulk_copy {
  char *to;
  const char *from; /* NULL once it has been read into `data` */
  size_t bytes;
  weft_lane_combine_fn *combine;
  weft_reduction how;
  weft_bulk_copy *earlier;
  _Alignas(16) char data[];
};

static weft_bulk_copy *note_copy(const weft_bulk_copy *wanted, size_t room) {
  weft_bulk_copy *copy = malloc(sizeof *copy + room);
  if (!copy) __builtin_trap(); /* an instruction has no way to report it */
  *copy = *wanted;
  return copy;
}

void weft_lane_load(void *tile, const void *from, uint32_t bytes, uint64_t *arrival) {
  if (weft_lane.observer) weft_lane_report(WEFT_ACCESS_LOAD, from, bytes);
  *arrival = (uintptr_t)note_copy(&(weft_bulk_copy){tile, from, bytes}, 0);
}

void weft_lane_await_load(const uint64_t *arrival) {
  weft_bulk_copy *copy = (weft_bulk_copy *)*arrival;
  memcpy(copy->to, copy->from, copy->bytes);
  free(copy);
}

void weft_lane_store(void *to, const void *tile, uint32_t bytes, weft_lane_combine_fn *combine, weft_reduction how) {
  if (weft_lane.observer) weft_lane_report(WEFT_ACCESS_STORE, to, bytes);
  weft_bulk_copy **latest = weft_lane_stores();
  *latest = note_copy(&(weft_bulk_copy){to, tile, bytes, combine, how, *latest}, bytes);
}

void weft_lane_await_reads(bool but_latest) {
  weft_bulk_copy *copy = *weft_lane_stores();
  for (copy = copy && but_latest ? copy->earlier : copy; copy && copy->from; copy = copy->earlier) {
    memcpy(copy->data, copy->from, copy->bytes);
    copy->from = NULL;
  }
}

/* Copies have no order among themselves, so the latest goes first. */
void weft_lane_await_writes(void) {
  weft_lane_await_reads(false);
  for (weft_bulk_copy **latest = weft_lane_stores(), *copy; (copy = *latest); free(copy)) {
    if (copy->combine) copy->combine(copy->to, copy->data, copy->bytes, copy->how);
    else memcpy(copy->to, copy->data, copy->bytes);
    *latest = copy->earlier;
  }
}
