/* The buffers that the tuner times calls on, in the kind of memory that its options ask for. */
#pragma once

#include <weft/registration.h>
#include <weft/tune.h>
#include <weft/window.h>

typedef struct tuning_buffers {
  char *in, *out;
  weft_window *window;             /* that holds them, if any */
  weft_registration *registration; /* if there is one, it is in effect on every rank */
} tuning_buffers;

/* Collective. `buffers` starts as zero, and must be destroyed even if this fails. */
weft_status weft_tuning_buffers_create(weft_comm *comm, const weft_tune_options *options, weft_stream stream,
                                       tuning_buffers *buffers);

/* The calls on them must have ended. */
void weft_tuning_buffers_destroy(weft_comm *comm, const tuning_buffers *buffers);
