/* What the CPU target's device header asks of the runtime, which runs a block's lanes as fibers on one thread;
 * and the way for a program to watch what those lanes move. */
#pragma once

#include <weft/gpu.h>
#include <weft/types.h>

typedef enum weft_access_kind {
  WEFT_ACCESS_LOAD, /* this and the next: by the data path or a bulk copy, of any memory */
  WEFT_ACCESS_STORE,
  WEFT_ACCESS_MULTICAST_LOAD, /* this and the next: once, however many ranks the address stands for */
  WEFT_ACCESS_MULTICAST_STORE,
  WEFT_ACCESS_PORT_GET, /* this and the next: a request on a port channel; packets count as their data */
  WEFT_ACCESS_PORT_PUT,
} weft_access_kind;

typedef struct weft_access {
  weft_access_kind kind;
  const void *address; /* NULL on a port channel */
  int peer;            /* only on a port channel, and else -1 */
  size_t bytes;
} weft_access;

/* Is told of the data that kernels move, though not of their signals. Blocks call it from several threads at once. */
typedef struct weft_observer {
  void (*notice)(void *context, weft_access access);
  void *context;
} weft_observer;

/* Waits for the stream, which must not be NULL. From then on its kernels, those of graphs too, report to a copy of
 * `observer`, until another or NULL replaces it. WEFT_UNSUPPORTED on a GPU. */
WEFT_API weft_status weft_stream_observe(weft_stream stream, const weft_observer *observer);

typedef struct weft_lane_place {
  uint32_t thread, threads, block, blocks, warp_size;
  const weft_observer *observer;
} weft_lane_place;

/* Of the lane that is running. */
WEFT_API __thread weft_lane_place weft_lane;

/* A barrier, which returns whether every lane passed true. Number 0 is the block's, and 1 to 15 are for any
 * `threads`. */
WEFT_API bool weft_lane_vote(uint32_t number, uint32_t threads, bool value);

/* The same among the aligned `lanes` of a warp that this lane is one of. */
WEFT_API bool weft_lane_vote_in_warp(uint32_t lanes, bool value);

/* Lets other lanes run. If all of them are `drowsy`, the thread sleeps a little. */
WEFT_API void weft_lane_yield(bool drowsy);

/* The clock of weft_ticks. */
WEFT_API uint64_t weft_lane_nanoseconds(void);

/* Tells the observer, which there must be, of an access. */
WEFT_API void weft_lane_report(weft_access_kind kind, const void *address, size_t bytes);

/* The same for a request on a port channel. `kind` is a weft_request's. */
WEFT_API void weft_lane_report_request(uint32_t kind, int peer, size_t bytes);

/* ThreadSanitizer does not model fences, so this notes that the lane has made one. */
WEFT_API void weft_lane_note_fence(void);

/* Comes before a relaxed write, which then releases if a fence has been noted. */
WEFT_API void weft_lane_note_write(void *word);

/* Nor does it model a store that depends on a load. After this, it takes the lane's packet loads to acquire. */
WEFT_API void weft_lane_note_dependence(void);

/* Comes after a relaxed load of a packet. */
WEFT_API void weft_lane_note_read(const void *word);

/* What a multicast address stands for on the domain's device number `device`; NULL past the last. */
WEFT_API char *weft_lane_multicast(const void *address, int device);

/* Bulk copies, as <weft/device/target_bulk.h> describes them. With no `combine`, a store overwrites. */
typedef void weft_lane_combine_fn(char *to, const char *from, size_t bytes, weft_reduction how);

/* Starts a bulk load into a tile. */
WEFT_API void weft_lane_load(void *tile, const void *from, uint32_t bytes, uint64_t *arrival);

/* Waits for the load that was given `arrival`. */
WEFT_API void weft_lane_await_load(const uint64_t *arrival);

/* Starts a bulk store from a tile. */
WEFT_API void weft_lane_store(void *to, const void *tile, uint32_t bytes, weft_lane_combine_fn *combine,
                              weft_reduction how);

/* Waits until this lane's bulk stores, or all but the latest, have read their tiles. */
WEFT_API void weft_lane_await_reads(bool but_latest);

/* Waits until they have been written too. */
WEFT_API void weft_lane_await_writes(void);
