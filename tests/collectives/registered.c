#include "tests/collectives/registered.h"

#include "runtime/comm/registrar_state.h"

static int count_from(const weft_comm *comm, weft_stage first, weft_stage last) {
  int count = 0;
  pthread_mutex_lock(&comm->registrar->stage_lock);
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++) {
    const weft_registration *r = comm->registrar->slots[slot];
    count += r && r->stage >= first && r->stage <= last;
  }
  pthread_mutex_unlock(&comm->registrar->stage_lock);
  return count;
}

int registrations(const weft_comm *comm) { return count_from(comm, WEFT_STAGE_NEW, WEFT_STAGE_WITHDRAWN); }

int registrations_in_effect(const weft_comm *comm) {
  return count_from(comm, WEFT_STAGE_IN_EFFECT, WEFT_STAGE_IN_EFFECT);
}

weft_status await_registration(const weft_registration *registration) {
  bool in_effect;
  weft_status status;
  EVENTUALLY((status = weft_registration_status(registration, &in_effect)) != WEFT_OK || in_effect);
  return status;
}

trial gathering(size_t bytes) {
  return (trial){bytes / sizeof(int64_t), WEFT_I64, .algorithm = "bulk", .collective = WEFT_ALLGATHER};
}

static void run(const fixture *f, const trial *t, weft_graph *graph) {
  prepare(f, t);
  OK(graph ? weft_graph_launch(graph, f->r->stream) : start(f, t, f->r->stream));
}

void check_replay(const fixture *f, const trial *t, weft_graph *graph) {
  run(f, t, graph);
  verify(f, t);
}

/* It leads the spans of that rank's registrations to a decoy, and sees whether the result has the decoy's bytes. */
bool reads_in_place(const fixture *f, const trial *t, weft_graph *graph) {
  enum { DECOY = 0x3c };
  rank *r = f->r;
  int peer = (r->index + 1) % r->count;
  size_t table_bytes = WEFT_MAX_WINDOWS * r->count * sizeof(weft_span), most = 1;
  weft_span *table = weft_registered_span(r->comm, WEFT_REGISTERED, 0), *spans = malloc(table_bytes);
  check_replay(f, t, graph);
  meet(r);
  OK(weft_stream_synchronize(r->comm->stream)); /* which has written the table */
  download(r, spans, table, table_bytes);
  for (int i = peer; i < WEFT_MAX_WINDOWS * r->count; i += r->count)
    most = spans[i].bytes > most ? spans[i].bytes : most;
  void *decoy;
  OK(weft_alloc(most, &decoy));
  OK(weft_memset(decoy, DECOY, most, r->stream));
  for (int i = peer; i < WEFT_MAX_WINDOWS * r->count; i += r->count)
    if (spans[i].base) upload(r, &table[i].base, (void *)&decoy, sizeof decoy);
  run(f, t, graph);
  uint64_t last = word_at(r, output_of(f, t) + ((peer + 1) * t->count - 1) * sizeof(int64_t));
  for (int i = peer; i < WEFT_MAX_WINDOWS * r->count; i += r->count)
    if (spans[i].base) upload(r, &table[i].base, (void *)&spans[i].base, sizeof decoy);
  OK(weft_free(decoy));
  free(spans);
  meet(r);
  return last == UINT64_C(0x0101010101010101) * DECOY;
}
