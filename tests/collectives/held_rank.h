/* Holds rank 1 at each step of a call in turn, as a GPU that is preempted would be, while rank 0 fails with further
 * calls queued. Each element of every rank must then be right or NaN, and bytes that the call leaves alone must stay.
 * It needs the CPU target. */
#pragma once

#include "tests/collectives/fixture.h"

typedef struct held_call {
  const char *name;
  memory memory; /* that holds all its buffers */
  size_t element;
  const void *context;
  void (*load)(const fixture *f, const void *context); /* into each new coll; may be NULL */
  void (*prepare)(const fixture *f, const void *context);
  void (*enqueue)(const fixture *f, const void *context);
  void (*verify)(const fixture *f, const void *context); /* a run in which nobody is held */

  /* Overwrites the input, as a program would that has done with it; may be NULL. */
  void (*reuse)(const fixture *f, const void *context);

  size_t bytes; /* of a buffer, if that is more than HELD_BYTES */
} held_call;

enum { HELD_BYTES = 8 << 10 }; /* that a buffer usually has */

void hold_at_each_step(rank *r, held_call call);

/* The same for a trial of which only the collective, algorithm, root and placement are given. */
void hold_trial(rank *r, trial t, void (*load)(const fixture *f, const void *trial));
