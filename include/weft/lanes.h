/* What the CPU target's device header asks of the runtime, which runs a block's lanes as fibers on one thread. */
#pragma once

#include <weft/types.h>

typedef struct weft_lane_place {
  uint32_t thread, threads, block, blocks, warp_size;
} weft_lane_place;

/* Of the lane that is running. */
WEFT_API __thread weft_lane_place weft_lane;

/* Barriers, which return whether every lane passed true: number 0 is the block's, and 1 to 15 are for any `threads`;
 * or among the aligned `lanes` of a warp that this lane is one of. */
WEFT_API bool weft_lane_vote(uint32_t number, uint32_t threads, bool value);
WEFT_API bool weft_lane_vote_in_warp(uint32_t lanes, bool value);

/* Lets other lanes run. If all of them are `drowsy`, the thread sleeps a little. */
WEFT_API void weft_lane_yield(bool drowsy);

WEFT_API uint64_t weft_lane_nanoseconds(void);

/* ThreadSanitizer does not model fences, so a fence is noted and the lane's later relaxed writes release. */
WEFT_API void weft_lane_note_fence(void);
WEFT_API void weft_lane_note_write(void *word);

/* What a multicast address stands for on the domain's device number `device`; NULL past the last. */
WEFT_API char *weft_lane_multicast(const void *address, int device);

/* Bulk copies, as <weft/device/target_bulk.h> describes them. With no `combine`, a store overwrites. */
typedef void weft_lane_combine_fn(char *to, const char *from, size_t bytes, weft_reduction how);

WEFT_API void weft_lane_load(void *tile, const void *from, uint32_t bytes, uint64_t *arrival);
WEFT_API void weft_lane_await_load(const uint64_t *arrival);
WEFT_API void weft_lane_store(void *to, const void *tile, uint32_t bytes, weft_lane_combine_fn *combine,
                              weft_reduction how);
WEFT_API void weft_lane_await_reads(bool but_latest);
WEFT_API void weft_lane_await_writes(void);
