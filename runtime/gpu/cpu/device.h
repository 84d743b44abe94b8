/* The parts of the CPU target: streams hand kernels to a thread pool, whose threads each run a block's lanes. */
#pragma once

#include <weft/lanes.h>

#include "runtime/gpu/gpu.h"

enum { WEFT_CPU_DEVICES = 8, WEFT_CPU_RESIDENT_BLOCKS = 8, WEFT_CPU_MOST_THREADS = 1024 };

typedef struct weft_cpu_settings {
  int64_t warp_size, seed, jitter_us;
  const weft_observer *observer; /* of the stream that runs the kernel */
} weft_cpu_settings;

weft_status weft_cpu_settings_read(weft_cpu_settings *settings);

/* A thread's pool of fibers, which it makes and destroys itself. */
typedef struct weft_fibers weft_fibers;

/* Runs one block to its end, its lanes in an order that `seed` decides. `*lanes` starts as NULL. */
weft_status weft_fibers_run(weft_fibers **lanes, const weft_kernel *kernel, const void *args, weft_lane_place place,
                            uint64_t seed);
void weft_fibers_destroy(weft_fibers *lanes);

/* The running lane's list of bulk stores that have not been waited for. */
typedef struct weft_bulk_copy weft_bulk_copy;
weft_bulk_copy **weft_lane_stores(void);

/* A pool of threads. Each stream has its own, so that ranks share no lock that would hide their races. */
typedef struct weft_thread_pool weft_thread_pool;

/* Runs a kernel to its end. `*pool` starts as NULL. */
weft_status weft_thread_pool_run(weft_thread_pool **pool, const weft_kernel *kernel, weft_shape shape, const void *args,
                                 weft_cpu_settings settings);
void weft_thread_pool_destroy(weft_thread_pool *pool);

/* SplitMix64. */
static inline uint64_t weft_next_random(uint64_t *state) {
  uint64_t x = *state += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}
