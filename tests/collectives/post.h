/* What the tests of messages share. */
#pragma once

#include <weft/messages.h>

#include "tests/harness/ranks.h"

enum { GUARD = 0xa5, GAP = 32, LEAST_SCRATCH = 1 << 20, ARENA = 6 << 20, MOST_LETTERS = 700 };

/* A rank's messages, each in a place of its own in one arena. The host keeps what the arena should come to hold. */
typedef struct post {
  rank *r;
  weft_coll *coll;
  char *arena, *wanted;
  size_t used;
  int count;
  weft_message messages[MOST_LETTERS];
} post;

post *open_post(rank *r, size_t scratch_bytes, int max_blocks);
void close_post(post *p);
void start_afresh(post *p);

/* Adds a message whose bytes follow from `seed`, `skew` bytes past a multiple of 16. */
void add(post *p, weft_direction direction, int peer, size_t bytes, uint64_t seed, size_t skew);

/* Adds this rank's ends, if any, of a message that every rank knows. */
void add_ends(post *p, int from, int to, size_t bytes, uint64_t seed, bool skewed);

void add_ring(post *p, size_t bytes, uint64_t seed);
void set_receives(const post *p, char *image, int byte);
void prepare(const post *p);

/* Compares the whole arena: what was received, what was sent, and the guards between. */
void compare(const post *p);

void verify(const post *p);
weft_status send_group(const post *p, int first, int count);
void check_group(post *p);
