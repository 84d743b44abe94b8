/* Kernels that use what fused kernels need. Each counts what it finds wrong at `wrong`. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>
#include <weft/types.h>

/* For a block of five warps. */
typedef struct group_args {
  uint64_t *wrong;
  uint64_t *counts; /* one for each block */
  weft_watch *watch;
} group_args;

enum { GROUP_TURNS = 60 };

WEFT_API const weft_kernel warps_side_by_side, warps_after_waits, lanes_side_by_side;

enum { SCALED_VALUES = 8 }; /* for each thread */

typedef struct scale_args {
  const float *values;
  float *scales, *restored;
  uint8_t *codes;
  weft_type type;
  uint32_t lanes; /* that share a scale, or 0 for the block */
  bool power_of_two;
} scale_args;

WEFT_API const weft_kernel scale_blocks;

typedef struct flag_args {
  weft_flags flags; /* one for each rank, then one for all */
  size_t notes;     /* where in the window each block of each rank has two words */
  uint64_t *epoch, *wrong;
} flag_args;

WEFT_API const weft_kernel flag_round;

typedef enum flag_deed { SET, ADD, WAIT, WAIT_UNTIL_FAILURE } flag_deed;

typedef struct flag_call {
  weft_flags flags;
  int rank;
  uint32_t index;
  int64_t value;
  flag_deed what;
  uint64_t *failed;
} flag_call;

WEFT_API const weft_kernel call_flag;

typedef enum bulk_move { PUT, GET, REDUCE, TILE_PUT, TILE_GET, TILE_REDUCE, BULK_MOVES } bulk_move;

enum { STAGE_BYTES = 4224 };

/* The move, a signal, and a wait for the peer's. Then the destination is copied to `seen`. */
typedef struct bulk_args {
  weft_channel peer;
  size_t to, from, bytes;
  char *seen;
  weft_reduction how;
  bulk_move move;
  uint32_t stage_bytes;
  bool by_warp;
  bool careless; /* takes an ordinary signal to cover a bulk put */
} bulk_args;

WEFT_API const weft_kernel move_in_bulk;
