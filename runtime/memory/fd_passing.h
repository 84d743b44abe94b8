/* Hands a file descriptor, over a Unix socket, to processes that show its token. The socket is abstract and takes
 * datagrams: it needs no shared file system, and there is no connection for a stranger to hold open. */
#pragma once

#include "runtime/base/support.h"

typedef struct weft_courier weft_courier;

typedef struct weft_courier_address {
  uint64_t name;
  uint8_t token[16];
} weft_courier_address;

/* Takes `fd`, also on failure. */
weft_status weft_courier_start(int fd, weft_courier **courier, weft_courier_address *address);
void weft_courier_stop(weft_courier *courier);

weft_status weft_courier_fetch(const weft_courier_address *address, int *fd);
