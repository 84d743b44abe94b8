/* A client of PyTorch's TCPStore, in which torchrun's agent keeps values for the processes that it starts. */
#pragma once

#include "runtime/base/address.h"

typedef struct weft_store {
  weft_address address;
  int fd; /* -1 until the first call, and after a failure */
} weft_store;

/* Each call takes a few seconds at most. After WEFT_TIMEOUT it may be made again. */

weft_status weft_store_set(weft_store *store, const char *key, const void *value, size_t bytes);

/* Does not wait for the key to be set. `value` changes only if it is `found`. */
weft_status weft_store_get(weft_store *store, const char *key, void *value, size_t bytes, bool *found);

void weft_store_close(weft_store *store);
