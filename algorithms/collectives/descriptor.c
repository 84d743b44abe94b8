#include "algorithms/collectives/descriptor.h"

#include <inttypes.h>
#include <stdio.h>
#include <weft/coll.h>
#include <weft/window.h>

typedef union form {
  struct {
    uint8_t collective, type, op, algorithm;
    uint16_t blocks, threads;
  };
  uint64_t word;
} form;

enum { ALLREDUCE = 1 };

uint64_t weft_call_form(weft_type type, weft_op op, int algorithm, int blocks, int threads) {
  return (form){{ALLREDUCE, type, op, algorithm, blocks, threads}}.word;
}

uint64_t weft_buffer_place(weft_comm *comm, const void *buffer, size_t bytes) {
  uint64_t id;
  size_t offset;
  if ((uintptr_t)buffer % 16 || !weft_window_find(comm, buffer, bytes, &id, &offset)) return 0;
  return offset >> (64 - WEFT_WINDOW_ID_BITS) ? 0 : offset << WEFT_WINDOW_ID_BITS | id;
}

/* Indices come from a peer, so none is trusted. */
#define NAME(names, index) ((index) < sizeof(names) / sizeof *(names) ? (names)[index] : "?")

void weft_describe_call(const uint64_t call[2], char *text, size_t capacity) {
  static const char *const collectives[] = {"?", [ALLREDUCE] = "allreduce"};
  static const char *const types[] = {[WEFT_F32] = "f32", [WEFT_F16] = "f16", [WEFT_BF16] = "bf16", [WEFT_I32] = "i32"};
  static const char *const ops[] = {[WEFT_SUM] = "sum", [WEFT_MIN] = "min", [WEFT_MAX] = "max"};
  form f = {.word = call[1]};
  const char *algorithm = weft_algorithm_name(f.algorithm);
  snprintf(text, capacity, "%s(%" PRIu64 " x %s, %s) by %s on %u x %u threads", NAME(collectives, f.collective),
           call[0], NAME(types, f.type), NAME(ops, f.op), algorithm ? algorithm : "?", f.blocks, f.threads);
}
