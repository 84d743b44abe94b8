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

typedef enum action {
  PUT,
  GET,
  PUT_PACKETS,
  TAKE_PACKETS,
  PUT_SIGNAL,
  PUT_SIGNAL_FLUSH,
  ADD,
  SIGNAL,
  WAIT,
  POLL,
  FLUSH,
  FAIL
} action;

/* How a chunk is sent. */
typedef enum manner { PLAINLY, RELAXED, POLLING, JOINED, JOINED_WITH_FLUSH, BY_GET, MANNERS } manner;

typedef struct act_args {
  weft_channel channel;
  report *found;
  team who;
  action what;
  size_t to, from, bytes; /* `from` is also the addend */
  uint32_t flag;
} act_args;

/* Both sides send and receive `rounds` chunks, which are large and small in turn. */
typedef struct exchange_args {
  weft_channel channel;
  report *found;
  team who;
  uint32_t rounds, large_words, small_words;
  manner how;
} exchange_args;

typedef struct packet_args {
  weft_channel channel;
  report *found;
  uint32_t rounds;
} packet_args;

/* Each thread puts a word of its own in each round, and adds `addend` times its number to the peer's first word. */
typedef struct crowd_args {
  weft_channel channel;
  report *found;
  uint32_t rounds;
  int64_t addend;
  size_t base; /* of the words that it uses on both sides */
} crowd_args;

/* Block 0 plays ping-pong on `quick`. Block 1, if there is one, puts `bytes` on `slow` so many times, and flushes. */
typedef struct overtaking_args {
  weft_channel quick, slow;
  report *found;
  uint64_t *progress; /* the flush's stage, then the rounds that began and ended during it */
  size_t bytes;
  uint32_t repeats;
  bool serves;
} overtaking_args;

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

WEFT_API const weft_kernel act, exchange, packet_exchange, add_as_flag, crowd, overtaking;
WEFT_API const weft_kernel packet_ping_pong, barrier_rounds, grid_rounds, group_votes, epoch_stamps;
