/* Collectives. Everything is set up by weft_coll_create, so a call can be captured in a graph from the first. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>
#include <weft/types.h>

typedef struct weft_coll weft_coll;

/* The same on every rank. Zero means the default. */
typedef struct weft_coll_options {
  size_t size;          /* sizeof(weft_coll_options) */
  size_t scratch_bytes; /* default WEFT_SCRATCH_BYTES, or 32 MiB; a call that does not fit is split */
  int max_blocks;       /* for any one call; default WEFT_MAX_BLOCKS, or what the device holds at once */
} weft_coll_options;

/* Collective. `options` may be NULL. */
WEFT_API weft_status weft_coll_create(weft_comm *comm, const weft_coll_options *options, weft_coll **coll);

/* Local, and before the comm. Waits for this rank's eager calls; its graphs must have ended. */
WEFT_API void weft_coll_destroy(weft_coll *coll);

/* The same on every rank. Zero leaves the choice to weft. Only the accumulation changes the result's bits. */
typedef struct weft_call_options {
  size_t size;           /* sizeof(weft_call_options) */
  const char *algorithm; /* one of weft_algorithm_name; default WEFT_ALGORITHM */
  int blocks;
  int threads; /* two or more whole warps; up to 1024 for packet algorithms, else 512 */
  weft_accumulation accumulation;
} weft_call_options;

/* Gives every rank the reduction of all ranks' `in`. Buffers need only their element's alignment, and are either
 * the same or apart; large calls are fastest when both lie in windows on every rank. One thread calls at a time.
 * If the call fails on the device, `out` is filled with 0xff bytes (0x80 for the fnuz types, whose NaN that is), and
 * weft_comm_status says why. */
WEFT_API weft_status weft_allreduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type,
                                    weft_op op, weft_stream stream, const weft_call_options *options);

/* The name of algorithm `index`, or NULL past the last. */
WEFT_API const char *weft_algorithm_name(int index);

/* Completes `options`, which may be NULL, as an allreduce of `bytes` would. */
WEFT_API weft_status weft_allreduce_choice(const weft_coll *coll, size_t bytes, const weft_call_options *options,
                                           weft_call_options *choice);
