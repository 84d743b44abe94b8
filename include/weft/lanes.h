/* What the CPU target's device header asks of the runtime, which runs a block's lanes as fibers on one thread. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct weft_lane_place {
  uint32_t thread, threads, block, blocks, warp_size;
} weft_lane_place;

/* Of the lane that is running. */
extern __thread weft_lane_place weft_lane;

/* A barrier across the lane's warp or block; returns whether every lane passed true. */
bool weft_lane_vote(bool whole_block, bool value);

/* Lets other lanes run. If all of them are `drowsy`, the thread sleeps a little. */
void weft_lane_yield(bool drowsy);

/* ThreadSanitizer does not model fences, so a fence is noted and the lane's later relaxed writes release. */
void weft_lane_note_fence(void);
void weft_lane_note_write(void *word);

/* What a multicast address stands for on the domain's device number `device`; NULL past the last. */
char *weft_lane_multicast(const void *address, int device);
