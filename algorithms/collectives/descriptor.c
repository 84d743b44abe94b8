#include "algorithms/collectives/descriptor.h"

#include <inttypes.h>
#include <stdio.h>
#include <weft/coll.h>
#include <weft/window.h>

typedef union form {
  struct {
    uint8_t collective : 4, op : 4, type, accumulator, algorithm;
    uint16_t blocks, threads;
  };
  uint64_t word;
} form;

enum { ALLREDUCE = 1 };

uint64_t weft_call_form(weft_reduction how, int algorithm, int blocks, int threads) {
  return (form){{ALLREDUCE, how.op, how.type, weft_accumulator(how), algorithm, blocks, threads}}.word;
}

uint64_t weft_buffer_place(weft_comm *comm, const void *buffer, size_t bytes) {
  uint64_t id;
  size_t offset;
  if ((uintptr_t)buffer % 16 || !weft_window_find(comm, buffer, bytes, &id, &offset)) return 0;
  return offset >> (64 - WEFT_WINDOW_ID_BITS) ? 0 : offset << WEFT_WINDOW_ID_BITS | id;
}

/* Indices come from a peer, so none is trusted. */
static const char *or_unknown(const char *name) { return name ? name : "?"; }

void weft_describe_call(const uint64_t call[2], char *text, size_t capacity) {
  form f = {.word = call[1]};
  bool usual = f.accumulator == weft_accumulator((weft_reduction){f.type});
  snprintf(text, capacity, "%s(%" PRIu64 " x %s, %s%s%s) by %s on %u x %u threads",
           f.collective == ALLREDUCE ? "allreduce" : "?", call[0], or_unknown(weft_type_name(f.type)),
           or_unknown(weft_op_name(f.op)), usual ? "" : " in ", usual ? "" : or_unknown(weft_type_name(f.accumulator)),
           or_unknown(weft_algorithm_name(f.algorithm)), f.blocks, f.threads);
}
