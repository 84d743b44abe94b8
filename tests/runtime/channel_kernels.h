/* Kernels that exercise the device library. Each adds what it finds wrong to `report`. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>

typedef struct report {
  uint64_t wrong;  /* values that were not as they should be */
  uint64_t failed; /* threads whose wait returned false */
} report;

/* The group that a kernel uses: only the first of that kind in its grid takes part. */
typedef enum team { THREAD, WARP, BLOCK, GRID } team;

typedef enum action { PUT, GET, PUT_PACKETS, TAKE_PACKETS, SIGNAL, WAIT, POLL } action;

typedef struct act_args {
  weft_channel channel;
  report *found;
  team who;
  action what;
  size_t to, from, bytes;
  uint32_t flag;
} act_args;

/* Both sides send and receive `rounds` chunks, which are large and small in turn. */
typedef struct exchange_args {
  weft_channel channel;
  report *found;
  team who;
  uint32_t rounds, large_words, small_words;
  bool relaxed, polling;
} exchange_args;

typedef struct packet_args {
  weft_channel channel;
  report *found;
  uint32_t rounds;
} packet_args;

typedef struct barrier_args {
  weft_barrier barrier;
  report *found;
  team who;
  size_t board; /* the offset of a word for each block and rank */
  uint32_t rounds, first_slot;
} barrier_args;

typedef struct grid_args {
  weft_watch *watch;
  report *found;
  uint64_t *state, *words; /* a word for each thread */
  uint32_t rounds;
} grid_args;

WEFT_API const weft_kernel act, exchange, packet_ping_pong, barrier_rounds, grid_rounds, group_votes, epoch_stamps;
