#include "algorithms/collectives/tuning/buffers.h"

#include <sys/param.h>
#include <unistd.h>
#include <weft/support.h>
#include <weft/weft.h>

enum { BUFFER_ALIGNMENT = 4096, REGISTRATION_MS = 30000 };

static weft_status allocate(size_t bytes, weft_stream stream, tuning_buffers *b) {
  WEFT_TRY(weft_alloc(bytes, (void **)&b->in));
  WEFT_TRY(weft_memset(b->in, 0, bytes, stream));
  return weft_stream_synchronize(stream);
}

/* Calls would be right without the wait, but the first candidates would be timed on plain memory. */
static weft_status register_and_wait(weft_comm *comm, size_t bytes, tuning_buffers *b) {
  WEFT_TRY(weft_registration_create(comm, b->in, bytes, &b->registration));
  for (int ms = 0; ms < REGISTRATION_MS; ms++) {
    bool in_effect;
    weft_status status = weft_registration_status(b->registration, &in_effect);
    if (status != WEFT_OK) return WEFT_ERROR(status, "cannot tune for registered memory: %s", weft_last_error());
    if (in_effect) return WEFT_OK;
    WEFT_TRY(weft_comm_status(comm));
    usleep(1000);
  }
  return WEFT_ERROR(
      WEFT_TIMEOUT,
      "peers have not mapped the tuner's buffers in %d s; call weft_comm_trim on every rank, and tune again",
      REGISTRATION_MS / 1000);
}

/* As a program's captured calls have their inputs: registered, unless that is turned off or cannot be done. */
static weft_status register_as_graphs_do(weft_comm *comm, size_t bytes, tuning_buffers *b) {
  int64_t registers = 1;
  weft_status mine = weft_setting_number("WEFT_GRAPH_REGISTER", 0, INT64_MAX, &registers);
  if (mine == WEFT_OK)
    mine = registers ? register_and_wait(comm, bytes, b) : WEFT_ERROR(WEFT_UNSUPPORTED, "WEFT_GRAPH_REGISTER is 0");
  weft_status status = weft_vote(weft_comm_bootstrap(comm), mine);
  if (status != WEFT_UNSUPPORTED) return status;
  weft_registration_destroy(b->registration);
  b->registration = NULL;
  return WEFT_OK;
}

weft_status weft_tuning_buffers_create(weft_comm *comm, const weft_tune_options *o, weft_stream stream,
                                       tuning_buffers *b) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm);
  size_t each = roundup(o->sizes[o->size_count - 1], (size_t)BUFFER_ALIGNMENT);
  if (o->windows || o->memory == WEFT_MEMORY_WINDOWS) {
    WEFT_TRY(weft_window_alloc(comm, 2 * each, &b->window));
    b->in = weft_window_local(b->window);
  } else {
    WEFT_TRY(weft_vote(bootstrap, allocate(2 * each, stream, b)));
    if (o->memory == WEFT_MEMORY_REGISTERED) WEFT_TRY(weft_vote(bootstrap, register_and_wait(comm, each, b)));
    if (o->captured && !o->memory) WEFT_TRY(register_as_graphs_do(comm, each, b));
  }
  b->out = b->in + each;
  return WEFT_OK;
}

void weft_tuning_buffers_destroy(weft_comm *comm, const tuning_buffers *b) {
  weft_registration_destroy(b->registration);
  if (b->window) weft_window_destroy(b->window);
  else weft_free(b->in);
  if (b->window) weft_comm_trim(comm);
}
