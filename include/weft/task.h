/* A task is a kernel's argument: what the launcher hands to a collective's kernel, and the start of the scratch window
 * that both rely on. */
#pragma once

#include <weft/handles.h>
#include <weft/types.h>

/* What each rank tells the others about its call. The first two words must be the same on all. */
typedef struct weft_descriptor {
  uint64_t count;
  uint64_t form;    /* the rest of the call */
  uint64_t in, out; /* a window's id below the offset in it, or one of the next two */
} weft_descriptor;

enum {
  WEFT_OUT_OF_REACH, /* peers cannot use the buffer */
  WEFT_NOT_NEEDED,   /* they have no use for it */
};

/* The built-in allreduces set this in the place of an input that is the output too. */
#define WEFT_OVERWRITTEN ((uint64_t)1 << 63)

/* With this, the place of an output is the hash of a group of calls instead. */
#define WEFT_GROUP_HASH ((uint64_t)1 << 63)

enum {
  WEFT_LINE = 128,             /* ranks and blocks divide a buffer on whole cache lines */
  WEFT_SCRUB_PERIOD = 1 << 30, /* a packet's flag repeats after 2^31 calls, so areas are cleared twice as often */
};

/* What a rank is sent by one other in each turn, as packets. */
typedef struct __attribute__((aligned(WEFT_LINE))) weft_mailbox {
  uint64_t descriptor[2 * sizeof(weft_descriptor) / sizeof(uint64_t)];
  uint64_t factor[2];
} weft_mailbox;

/* Then come the barriers, two packet areas, the staging area, and the slots for messages. */
typedef struct weft_scratch_head {
  uint64_t epoch;
  uint64_t cleaner;       /* marks the latest epoch in which a block took on the clean-up of a failure; 0 if none has */
  uint64_t staging_taken; /* the end of the latest epoch that took the staging area */
  uint64_t poisoner;      /* the end of the latest epoch in which a block took on an epilogue's outputs */
  uint64_t tiles_drawn;   /* by the warps of a long allreduce; 0 between turns */
  uint64_t unused[WEFT_LINE / 8 - 5];         /* peers write the lines that follow */
  weft_mailbox mailboxes[2][WEFT_MAX_DOMAIN]; /* by the epoch's parity and the sender */
  int members[WEFT_MAX_DOMAIN];               /* the domain's ranks, as the comm numbers them */
  weft_span spans[WEFT_MAX_DOMAIN];           /* their scratch */
} weft_scratch_head;

/* One launch. A call whose parts are longer than its algorithm's capacity has several, each for a stretch of every
 * part. Offsets are into each rank's scratch. */
typedef struct __attribute__((aligned(16))) weft_task {
  const char *in; /* NULL, like `out`, on a rank that has no use for it */
  char *out;
  size_t bytes;       /* of each part, in this launch */
  size_t stride;      /* from one rank's part of a buffer to the next */
  weft_reduction how; /* an average or a pre-multiplied sum is a sum here; weft_turn_combine does the rest */
  int rank, ranks;    /* within the domain */
  int root;
  uint64_t divisor; /* as in weft_weights */
  weft_scratch_head *head;
  weft_watch *watch;
  size_t packets, packet_area_bytes; /* the first packet area's offset, and the size of each */
  weft_descriptor call;
  bool early; /* there is room for the next kernel beside this one */

  /* These are the algorithm's to set. For the built-in ones they are: */
  bool pulls_whole;  /* an allreduce that can read the inputs does so in one shot, if none is in place */
  bool warms;        /* the input is long enough to be worth prefetching */
  int pieces;        /* that a block cuts its share into */
  size_t slice;      /* the bytes of one inbox */
  int pulled_pieces; /* the same two, for an allreduce that stages only its results */
  size_t pulled_slice;
  size_t share;         /* the bytes of each part that one block stages */
  size_t direct_slice;  /* the bytes that one rank reduces if nothing is staged */
  uint32_t tile, tiles; /* that a long slice is then cut into; or 0 and 1 */
  size_t results;       /* where the staging area's second part starts */

  size_t staging, staging_bytes;
  weft_barrier barrier; /* of the domain, with a slot for each block */
  const weft_span *windows;
  char *multicast, *multicast_in, *multicast_out; /* of the scratch and the buffers, or NULL */
  char *whole_out;                                /* of the call */
  size_t whole_bytes;
  size_t done; /* the bytes of each part that earlier launches took; `in` and `out` point past them */
  weft_collective collective;
  bool premultiplied;
  bool keeps_values;     /* each element of the output is a copy of one of the inputs' */
  const void *factor_at; /* on the device; or NULL, and the element is the next word */
  uint64_t factor;
  weft_journal_entry *journal;
  char *scratch[WEFT_MAX_DOMAIN];
} weft_task;

/* Where a rank's part lies in the larger buffer of an uneven call, in bytes. */
typedef struct weft_part {
  size_t offset, bytes;
} weft_part;

/* The task's `bytes` are then of the longest part. */
typedef struct weft_uneven_task {
  weft_task task;
  weft_part parts[WEFT_MAX_DOMAIN];
} weft_uneven_task;

enum {
  WEFT_UNIT_ELEMENTS = 8,     /* an epilogue takes a row in units of 16 bytes */
  WEFT_MAX_ROW_WIDTH = 16384, /* of a row, which must fit the registers of one block */
  WEFT_MAX_ROW_OUTPUTS = 6,
  WEFT_MOST_PULLED = 4, /* ranks whose rows a block can hold at once */
};

/* One of an epilogue's outputs. Its rows follow each other. */
typedef struct weft_row_output {
  void *data; /* NULL if it is not wanted */
  uint32_t row_bytes;
  weft_type type;
} weft_row_output;

/* How the sums get to an epilogue. */
typedef enum weft_row_schedule {
  WEFT_ROWS_ONE_SHOT,
  WEFT_ROWS_TWO_SHOT,
  WEFT_ROWS_BULK,
  WEFT_ROWS_UNFUSED, /* by an allreduce in an earlier launch: they are the input */
} weft_row_schedule;

/* One launch of an epilogue, for a stretch of the call's rows. Each block takes the task's `share` of it. */
typedef struct weft_rows_task {
  weft_task task;
  weft_row_schedule schedule;
  uint32_t units;              /* of a row */
  uint32_t threads;            /* of a block */
  uint32_t block_rows;         /* of a share */
  size_t first_row, call_rows; /* the stretch's place in the call, and the length of that */
  weft_row_output outputs[WEFT_MAX_ROW_OUTPUTS];
} weft_rows_task;
