/* Zeroed host memory that devices and other processes can map. It has no name, so it needs no room in /dev/shm and
 * leaves nothing behind. */
#pragma once

#include "runtime/gpu/gpu.h"

weft_status weft_host_alloc(size_t bytes, weft_region *region);

/* The same in an empty file, which stays the caller's. */
weft_status weft_host_fill(int fd, size_t bytes, weft_region *region);

weft_status weft_host_open(int fd, size_t bytes, weft_region *region);

/* Moves the contents of a region from weft_host_alloc to new memory at the same address. */
weft_status weft_host_renew(weft_region *region);

void weft_host_release(const weft_region *region);
