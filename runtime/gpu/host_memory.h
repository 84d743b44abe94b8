/* Zeroed host memory that devices and other processes can map. It has no name, so it needs no room in /dev/shm and
 * leaves nothing behind. */
#pragma once

#include "runtime/gpu/gpu.h"

weft_status weft_host_alloc(size_t bytes, weft_region *region);

/* The same in an empty file, which stays the caller's. */
weft_status weft_host_fill(int fd, size_t bytes, weft_region *region);

weft_status weft_host_open(int fd, size_t bytes, weft_region *region);

/* As weft_gpu_vacate and weft_gpu_remap. */
weft_status weft_host_vacate(weft_region *region);
weft_status weft_host_remap(weft_region *region, weft_region *other);

void weft_host_release(const weft_region *region);
