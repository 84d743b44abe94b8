/* The process's counted table of allocations: its own, users' that it has shared, and those opened from others.
 * An entry is known by its exporter and an id that is never reused, not by its address. */
#pragma once

#include <weft/memory.h>

#include "runtime/gpu/gpu.h"

typedef struct weft_mapping {
  weft_region region;
  uint64_t exporter, id;
  int holds;
  _Atomic int loans;     /* the holds that weft_free may give up */
  _Atomic bool exported; /* by weft_export, so to whom is not known */
  uint64_t granted;      /* a bit for each other device of this process that uses it */
  struct weft_mapping *next;

  /* For suspension: see backing.h. */
  _Atomic(const void *) owner; /* the comm that it was allocated for, or NULL */
  _Atomic bool resident;       /* something besides that comm's own kernels and copies may rely on its backing */
  bool vacant;                 /* it has only addresses */
  void *saved;                 /* its contents, in host memory */
} weft_mapping;

/* Each call that yields a mapping takes a hold on it, and acts on the current device. */
weft_status weft_mapping_alloc(size_t bytes, bool in_host_memory, weft_mapping **mapping);

/* The allocation of this process that holds the range. */
weft_status weft_mapping_of(void *pointer, size_t bytes, weft_mapping **mapping);

/* Finds the entry that this device may use, or else makes it with `open`. */
typedef weft_status weft_open_fn(const void *context, weft_region *region);
weft_status weft_mapping_open(uint64_t exporter, uint64_t id, weft_open_fn *open, const void *context,
                              weft_mapping **mapping);

void weft_mapping_hold(weft_mapping *mapping);

/* Turns the caller's hold into one for weft_free. */
void weft_mapping_lend(weft_mapping *mapping);

/* The last hold unmaps, which can wait for the device. NULL is allowed. */
void weft_mapping_release(weft_mapping *mapping);

/* The same, unless it would wait. It then keeps the hold, and returns false. */
bool weft_mapping_release_at_once(weft_mapping *mapping);

/* For backing.c. The first locks the table and returns its first entry; the third needs the lock. */
weft_mapping *weft_mappings_lock(void);
void weft_mappings_unlock(void);
uint64_t weft_mapping_new_id(void);
void weft_region_release(const weft_region *region);
