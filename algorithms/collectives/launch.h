/* What the host hands to a collective's kernel, and the layout of the scratch window that both rely on. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>
#include <weft/types.h>

/* What each rank tells every other about its call. The first two words must be the same on all. */
typedef struct descriptor {
  uint64_t count;
  uint64_t form;    /* the rest of the call: see descriptor.h */
  uint64_t in, out; /* a window's id below the offset in it; 0 for a buffer that peers cannot use */
} descriptor;

enum {
  DESCRIPTOR_WORDS = sizeof(descriptor) / sizeof(uint64_t),
  MAILBOX_BYTES = 2 * sizeof(descriptor), /* a descriptor as packets */
  SLICE_ALIGNMENT = 128,                  /* ranks and blocks divide a buffer on whole cache lines */

  /* The largest blocks. One takes all of a processor's registers, and bulk kernels need twice as many a thread. */
  PACKET_THREADS = 1024,
  BULK_THREADS = 512,

  STAGES = 4, /* of the staged pipeline */

  /* A packet's flag repeats after 2^31 calls, so each packet area is cleared twice as often. */
  SCRUB_PERIOD = 1 << 30,
};

/* The scratch window starts with this. Then come the barriers, two packet areas and the staging area. */
typedef struct scratch_head {
  uint64_t epoch;
  uint64_t cleaner; /* marks the latest epoch in which a block took on the clean-up of a failure; 0 if none has */
  uint64_t padding[14];
  char mailboxes[2][WEFT_MAX_DOMAIN][MAILBOX_BYTES]; /* by the epoch's parity and the sender */
} scratch_head;

typedef struct launch {
  const char *in;
  char *out;
  size_t bytes;
  weft_reduction how;
  int rank, ranks;
  scratch_head *head;
  weft_watch *watch;
  size_t packets, packet_area_bytes; /* the first packet area's offset, and the size of each */
  size_t slice;                      /* the bytes that one rank reduces: in all, or if staged, in each step */
  descriptor call;
  bool early; /* there is room for the next kernel beside this one */

  /* The staging area's two parts. A rank may start to fill inboxes while others still fetch the last call's
   * results, so however a call divides them, the one never overlaps the other. */
  size_t inboxes, results;
  size_t direct_slice; /* the bytes that one rank reduces if nothing is staged */
  size_t share;        /* the bytes that one block stages */
  int pieces;          /* that it cuts them into */
  weft_barrier barrier;
  const weft_span *windows;
  char *whole_out; /* of the call, which may have been split into several launches */
  size_t whole_bytes;
  char *scratch[WEFT_MAX_DOMAIN];
} launch;

/* Each algorithm has kernels for the common sums and for every reduction, on 2, 4, 8 and any other number of ranks. */
#define DECLARE_FAMILY(name)                                                                             \
  WEFT_API const weft_kernel name##_2, name##_4, name##_8, name##_any, name##_common_2, name##_common_4, \
      name##_common_8, name##_common_any

DECLARE_FAMILY(weft_allreduce_one_shot);
DECLARE_FAMILY(weft_allreduce_two_shot);
DECLARE_FAMILY(weft_allreduce_bulk);
