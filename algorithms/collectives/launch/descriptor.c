#include "algorithms/collectives/launch/descriptor.h"

#include <weft/registration.h>
#include <weft/support.h>

static uint64_t uneven_count(const request *asked) {
  uint64_t sum = 0, hash = WEFT_HASH_START;
  for (int r = 0; r < asked->query.site->ranks; r++) {
    sum += asked->parts[r].bytes / weft_type_bytes(asked->call.type);
    hash = weft_hash(hash, &asked->parts[r].bytes, sizeof(size_t));
  }
  return hash >> SUM_BITS << SUM_BITS | sum % (UINT64_C(1) << SUM_BITS);
}

weft_descriptor weft_call_descriptor(const request *asked, choice chosen) {
  if (asked->refused) return (weft_descriptor){asked->refused, REFUSED_FORM};
  const weft_query *query = &asked->query;
  weft_reduction how = query->how;
  form f = {{query->collective, query->uneven || asked->part_of_uneven, how.op, how.type, weft_accumulator(how),
             query->wire == WEFT_F32 && how.type != WEFT_F32, chosen.entry->id, chosen.shape.blocks,
             chosen.shape.threads, asked->call.root}};
  const uint8_t *tag = asked->options.type_tags;
  if (tag) f.op = *tag >> TAG_BITS_IN_ACCUMULATOR, f.accumulator = *tag % (1 << TAG_BITS_IN_ACCUMULATOR);
  if (query->row_wise) return (weft_descriptor){asked->rows.word, f.word};
  return (weft_descriptor){query->uneven ? uneven_count(asked) : asked->call.count, f.word};
}

static uint64_t location(uint64_t id, size_t offset) {
  return offset >> (63 - WEFT_WINDOW_ID_BITS) ? WEFT_OUT_OF_REACH : offset << WEFT_WINDOW_ID_BITS | id;
}

uint64_t weft_buffer_location(weft_comm *comm, const void *buffer, size_t bytes) {
  uint64_t id;
  size_t offset;
  if (!weft_window_find(comm, buffer, bytes, &id, &offset)) return WEFT_OUT_OF_REACH;
  return location(id, offset);
}

uint64_t weft_registered_location(weft_comm *comm, const void *input, size_t bytes, weft_stream stream) {
  uint64_t id;
  size_t offset;
  bool found = weft_library_find_registration(comm, input, bytes, stream, &id, &offset);
  return found ? location(id, offset) : WEFT_OUT_OF_REACH;
}
