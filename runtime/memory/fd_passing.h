/* Hands a file descriptor, over a Unix socket, to processes that show its token. The socket is abstract and takes
 * datagrams: it needs no shared file system, and there is no connection for a stranger to hold open. */
#pragma once

#include <stdatomic.h>

#include "runtime/base/support.h"

typedef struct weft_fd_server weft_fd_server;

typedef struct weft_fd_server_address {
  uint64_t name;
  uint8_t token[16];
} weft_fd_server_address;

/* Takes `fd`, also on failure. */
weft_status weft_fd_server_start(int fd, weft_fd_server **fd_server, weft_fd_server_address *address);
void weft_fd_server_stop(weft_fd_server *fd_server);

weft_status weft_fd_server_fetch(const weft_fd_server_address *address, int *fd);

/* From now on this thread's fetches give up once `stop` is set, as they do on an owner that does not answer. */
void weft_fd_fetch_until(const atomic_bool *stop);
