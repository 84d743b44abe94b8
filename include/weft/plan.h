/* Plans, or execution plans as in MSCCL: collective algorithms that weft.plan has compiled and verified in Python. A
 * plan that is loaded becomes one of a coll's algorithms, under its name, and lasts as long as the coll. */
#pragma once

#include <weft/coll.h>

/* The same on every rank. Zero means the default. */
typedef struct weft_plan_options {
  size_t size;          /* sizeof(weft_plan_options) */
  const char *name;     /* in place of the plan's own */
  size_t scratch_bytes; /* the most that the plan takes; default WEFT_PLAN_SCRATCH_BYTES, or 64 MiB */
  bool only_when_named; /* otherwise the cost model takes it for every call that it can serve */
} weft_plan_options;

/* Collective. Loads the contents of a plan file, which need not outlive the call. `options` may be NULL. All ranks get
 * the same status: WEFT_INVALID if a file is not valid, WEFT_MISMATCH if they differ, WEFT_UNSUPPORTED if the plan is
 * for other ranks or links, and WEFT_EXHAUSTED if its blocks cannot all be resident. */
WEFT_API weft_status weft_plan_load(weft_coll *coll, const void *data, size_t bytes, const weft_plan_options *options);

/* The same for the file at `path`, which every rank reads for itself. */
WEFT_API weft_status weft_plan_load_file(weft_coll *coll, const char *path, const weft_plan_options *options);

/* Collective. Loads the plans that WEFT_PLANS names, and passes over those for other ranks or links. If no rank had
 * that setting when the coll was made, it returns at once. */
WEFT_API weft_status weft_plan_load_setting(weft_coll *coll);

/* Local. Checks the contents of a plan file as loading does, as far as that needs no coll. */
WEFT_API weft_status weft_plan_check(const void *data, size_t bytes);

/* A loaded plan, as a selector may want to know it. */
typedef struct weft_plan {
  const char *name;
  weft_collective collective;
  int blocks;                  /* of one instance */
  int instances;               /* the most that a call may have */
  size_t min_bytes, max_bytes; /* the sizes that it serves, both included, of a call's larger buffer */
  bool reference;              /* on this coll, it gives the bits of the built-in algorithms */
} weft_plan;

/* NULL if the coll has no such algorithm, or if that is no plan. */
WEFT_API const weft_plan *weft_plan_find(const weft_coll *coll, weft_collective collective, const char *name);

/* The value of one of the plan's tags, or NULL. */
WEFT_API const char *weft_plan_tag(const weft_plan *plan, const char *key);
