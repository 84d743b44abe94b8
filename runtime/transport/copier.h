/* The thread that makes a comm's GPU runtime calls for the proxy. Such a call can wait for the very kernel that waits
 * for it; then this thread is stuck, and the proxy goes on serving the channels that need none. */
#pragma once

#include <stdatomic.h>

#include "runtime/transport/transport.h"

typedef struct weft_copier weft_copier;

/* One address as kernels see it, and as the CPU does, if it can. */
typedef struct weft_spot {
  char *base, *host;
} weft_spot;

static inline weft_spot weft_spot_at(char *base, char *host, size_t offset) {
  return (weft_spot){base + offset, host ? host + offset : NULL};
}

static inline weft_spot weft_spot_in(const weft_memory *memory, size_t offset) {
  return weft_spot_at(memory->base, memory->host, offset);
}

enum { WEFT_MOST_CHORE_PACKED = 256 << 10 };

/* Stores, adds and packets show only after all earlier chores. */
typedef struct weft_chore {
  enum {
    WEFT_CHORE_COPY,
    WEFT_CHORE_STORE,   /* of `value` */
    WEFT_CHORE_ADD,     /* of `value`; atomic in device memory only among this copier's adds */
    WEFT_CHORE_PACKETS, /* from host memory, up to WEFT_MOST_CHORE_PACKED bytes, with the flag `value` */
  } kind;
  weft_spot to, from;
  uint64_t bytes, value;
  atomic_bool pending; /* from its submission until it is done */
  struct weft_chore *next;
} weft_chore;

static inline bool weft_chore_done(const weft_chore *chore) {
  return !atomic_load_explicit(&chore->pending, memory_order_acquire);
}

/* Does the chore on this thread, if the CPU reaches its memory, and returns whether it did. */
bool weft_chore_try(const weft_chore *chore);

/* For the current device. `*copier` is set, and is to be destroyed, even if this fails. */
weft_status weft_copier_create(int device, weft_copier **copier);

/* Drops the chores that have not been started. NULL is allowed. */
void weft_copier_destroy(weft_copier *copier);

/* Never blocks. Chores are done in order, and each must stay where it is until then. */
void weft_copier_submit(weft_copier *copier, weft_chore *chore);

/* The first failure of a GPU call, after which no chore is done. */
weft_status weft_copier_status(const weft_copier *copier);
