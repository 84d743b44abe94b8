/* The thread that makes a comm's GPU runtime calls for the proxy. Such a call can wait for the very kernel that waits
 * for it; then this thread is stuck, and the proxy goes on serving the channels that need none. */
#pragma once

#include <stdatomic.h>
#include <weft/pages.h>

#include "runtime/transport/transport.h"

typedef struct weft_copier weft_copier;

/* One address as kernels see it, and as the CPU does, if it can. */
typedef struct weft_dual_address {
  char *base, *host;
} weft_dual_address;

static inline weft_dual_address weft_dual_address_at(char *base, char *host, size_t offset) {
  return (weft_dual_address){base + offset, host ? host + offset : NULL};
}

static inline weft_dual_address weft_dual_address_in(const weft_memory *memory, size_t offset) {
  return weft_dual_address_at(memory->base, memory->host, offset);
}

enum { WEFT_MOST_PACKED_BYTES = 256 << 10 };

/* Stores, adds and packets show only after all earlier ops. */
typedef struct weft_copy_op {
  enum {
    WEFT_COPY_OP_COPY,
    WEFT_COPY_OP_STORE,   /* of `value` */
    WEFT_COPY_OP_ADD,     /* of `value`; atomic in device memory only among this copier's adds */
    WEFT_COPY_OP_PACKETS, /* from host memory, up to WEFT_MOST_PACKED_BYTES bytes, with the flag `value` */
    WEFT_COPY_OP_PAGES,   /* `value` pages of `bytes` each */
  } kind;
  weft_dual_address to, from;
  uint64_t bytes, value;
  weft_dual_address pages; /* their list, in pinned host memory */
  weft_library_packing packed;
  atomic_bool pending; /* from its submission until it is done */
  struct weft_copy_op *next;
} weft_copy_op;

static inline bool weft_copy_op_done(const weft_copy_op *op) {
  return !atomic_load_explicit(&op->pending, memory_order_acquire);
}

/* Does the op on this thread, if the CPU reaches its memory, and returns whether it did. */
bool weft_copy_op_try(const weft_copy_op *op);

/* For the current device. `*copier` is set, and is to be destroyed, even if this fails. Only pages need `kernels`. */
weft_status weft_copier_create(int device, const weft_library_page_kernels *kernels, weft_copier **copier);

/* Drops the ops that have not been started. NULL is allowed. */
void weft_copier_destroy(weft_copier *copier);

/* Never blocks. Ops are done in order, and each must stay where it is until then. */
void weft_copier_submit(weft_copier *copier, weft_copy_op *op);

/* Waits until the ops that have been submitted are done, or never will be. NULL is allowed. */
void weft_copier_finish(weft_copier *copier);

/* The first failure of a GPU call, after which no op is done. */
weft_status weft_copier_status(const weft_copier *copier);
