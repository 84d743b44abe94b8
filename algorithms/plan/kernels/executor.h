/* The executor, as both it and the loader see it. The loader turns a rank's steps into segments, each of which
 * fits a block's shared memory, and has every address spelled out that is known beforehand. */
#pragma once

#include <weft/gpu.h>
#include <weft/task.h>

#include "algorithms/plan/file.h"

enum {
  SEGMENT_STEPS = 64,
  SEGMENT_OPERANDS = MOST_STEP_OPERANDS + 2,
  NO_OPERAND = UINT8_MAX,
  NO_MEMBER = UINT8_MAX,
  EVERY_MEMBER = UINT8_MAX - 1,
};

/* A step's flags, beside those of the file. */
enum {
  FROM_PACKETS = 32,
  TO_PACKETS = 64,
  SCATTERED = 128,         /* the writers of its packets are not ranks that follow each other */
  AWAITS_DESCRIPTORS = 256 /* it may be the block's first to rely on another domain */
};

enum { AT_INPUT = BUFFER_INPUT, AT_OUTPUT = BUFFER_OUTPUT, AT_SCRATCH, AT_PACKETS, AT_SLOTS, AT_CHANNEL };

typedef struct segment_operand {
  char *at;      /* for the first instance; of an input or an output, the chunk's place when it is staged */
  uint32_t flip; /* what odd calls add */
  uint16_t part, column;
  uint16_t writer; /* of packets; or a channel's peer */
  uint8_t space, slots;
  uint8_t member, origin; /* of the domain: whose it is, and whose input it holds unreduced */
} segment_operand;

typedef struct __attribute__((aligned(16))) segment_step {
  uint16_t kind, flags;
  uint16_t first;                 /* of its operands */
  uint8_t sources, targets;       /* the rest are channels */
  uint8_t own_source, own_target; /* the plain one among packets; or the pair that is left out */
  uint16_t channels;
  uint16_t least_column, most_column;
} segment_step;

typedef struct __attribute__((aligned(16))) segment {
  uint16_t steps, operands;
  uint16_t pipelined, alone; /* the second: it holds the whole of its pipeline */
  uint32_t next;             /* 0 after the last; segment b is the first of block b */
  uint32_t again;            /* 1 + the first segment of the pipeline that this one ends, or 0 */
  segment_step step[SEGMENT_STEPS];
  segment_operand operand[SEGMENT_OPERANDS]; /* only the start is stored */
} segment;

/* How a stretch of each part is cut up. */
typedef struct chunking {
  size_t bytes, chunk, share; /* the stretch; a chunk; an instance's share of that */
  uint32_t pieces;
} chunking;

/* The start of the plan's window. */
typedef struct plan_head {
  uint64_t epoch, grid_barrier;
} plan_head;

/* For each peer in another domain, by the epoch's parity: this rank's call, and the peer's as packets. */
typedef struct __attribute__((aligned(16))) call_descriptors {
  uint64_t outgoing[2][2], incoming[2][4];
} call_descriptors;

typedef struct plan_arguments {
  const char *segments;
  plan_head *head;
  uint32_t segment_bytes, blocks, chunks, piece_bytes;
  chunking whole, round; /* this launch; and what it takes at a time if it is staged */
  bool staged;           /* whatever a handshake finds */
  bool aligned[2];       /* every operand is, if the call is not staged, and if it is */
  bool shakes_hands, reaches_peers, switched, switches_buffers, spans_domains;
  int remote_peers; /* peers in other domains */
  const weft_channel *descriptor_channels;
  char *shadows[2]; /* of the input and the output, or NULL for one that is never staged */
  uint32_t parts[2];
  size_t shadow_chunk;
  struct {
    char *at;
    size_t bytes, flip;
  } packets[2]; /* in each window */
} plan_arguments;

typedef struct plan_task {
  weft_task task;
  plan_arguments plan;
} plan_task;

/* The variants. The first two have only common sums, and only what plans of their protocol need on memory channels. */
WEFT_API const weft_kernel weft_plan_by_packets, weft_plan_in_bulk, weft_plan_in_full;
