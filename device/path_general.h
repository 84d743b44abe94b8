/* The out-of-line half of the data path: any type, operator, alignment and length, and waits of any duration. */
#pragma once

#include <weft/device/path_transfer.h>

typedef uint16_t __attribute__((may_alias)) weft_alias16;

/* Up to a unit of plain memory, wherever it lies. What is missing reads as zero. */
WEFT_INLINE weft_pair weft_load_part(const char *from, uint32_t bytes) {
  if ((bytes == 8 || bytes == 16) && ((size_t)from & (bytes - 1)) == 0) return weft_load_plain_if(true, from, bytes);
  weft_pair data = {0, 0};
  uint32_t width = ((size_t)from | bytes) % 2 ? 1 : 2;
  WEFT_ROLLED
  for (uint32_t i = 0; i < bytes; i += width) {
    uint64_t piece = width == 2 ? *(const weft_alias16 *)(from + i) : (uint8_t)from[i];
    if (i < 8) data.low |= piece << 8 * i;
    else data.high |= piece << 8 * (i - 8);
  }
  return data;
}

WEFT_INLINE void weft_store_part(char *to, weft_pair data, uint32_t bytes) {
  if ((bytes == 8 || bytes == 16) && ((size_t)to & (bytes - 1)) == 0) {
    weft_store_plain_if(true, to, data, bytes);
    return;
  }
  uint32_t width = ((size_t)to | bytes) % 2 ? 1 : 2;
  WEFT_ROLLED
  for (uint32_t i = 0; i < bytes; i += width) {
    uint64_t piece = (i < 8 ? data.low : data.high) >> 8 * (i % 8);
    if (width == 2) *(weft_alias16 *)(to + i) = (uint16_t)piece;
    else to[i] = (char)piece;
  }
}

/* Returns false if the operand is a packet that has not arrived. */
WEFT_INLINE bool weft_read_operand(const weft_transfer *move, int i, size_t at, uint32_t bytes, weft_pair *data) {
  const char *source = weft_operand_at(move->from, i, at);
  if (!weft_operand_is_packets(move->from, i)) {
    *data = weft_load_part(source, bytes);
    return true;
  }
  weft_packet16 packet = weft_load_pair_if(true, (const weft_packet16 *)source);
  data->low = weft_unpack16(packet);
  data->high = 0;
  return !weft_packet16_strays(packet, move->from.flag);
}

WEFT_INLINE void weft_write_operand(const weft_transfer *move, int i, size_t at, uint32_t bytes, weft_pair data) {
  if (weft_operand_skipped(move->to, i)) return;
  char *destination = weft_operand_at(move->to, i, at);
  if (weft_operand_is_packets(move->to, i)) weft_packet16_write((weft_packet16 *)destination, data.low, move->to.flag);
  else weft_store_part(destination, data, bytes);
}

/* Moves the unit at `at`. Returns -1, or the first source that has not arrived; then it is to be tried again. */
WEFT_INLINE int weft_try_unit(const weft_transfer *move, size_t at) {
  weft_wide low = {{0}}, high = {{0}};
  weft_pair data = {0, 0};
  uint32_t bytes = 0, unit = (uint32_t)weft_unit(*move);
  WEFT_ROLLED
  for (int i = 0; i < move->from.count; i++) {
    size_t length = move->pairwise ? weft_slice_bytes(move->bytes, move->total, i) : move->bytes;
    if (at >= length || (move->pairwise && weft_operand_skipped(move->to, i))) continue;
    bytes = length - at < unit ? (uint32_t)(length - at) : unit;
    if (!weft_read_operand(move, i, at, bytes, &data)) return i;
    if (move->pairwise) {
      weft_write_operand(move, i, at, bytes, data);
    } else {
      low = i ? weft_fold(low, data.low, move->type, move->op) : weft_widen(data.low, move->type);
      high = i ? weft_fold(high, data.high, move->type, move->op) : weft_widen(data.high, move->type);
    }
  }
  if (move->pairwise) return -1;
  if (move->from.count > 1) {
    data.low = weft_narrow(low, move->type);
    data.high = weft_narrow(high, move->type);
  }
  WEFT_ROLLED
  for (int i = 0; i < move->to.count; i++) weft_write_operand(move, i, at, bytes, data);
  return -1;
}

/* Moves the units at `at`, `at` + `step`, ... to the end. Every register that this routine takes is one that its
 * callers cannot keep anything in. So the transfer stays in memory, and no partial result is kept across a wait. */
WEFT_OUTLINE bool weft_move_general(const weft_transfer *move, size_t at, size_t step) {
  if (move->to.packets && !weft_sound(move->watch, weft_load_cached(&move->watch->stop))) return false;
  WEFT_ROLLED
  while (at < move->bytes) {
    int late = weft_try_unit(move, at);
    uint64_t unused;
    if (late < 0) at += step;
    else if (!weft_packet16_read(move->watch, move->from.peer + late,
                                 (const weft_packet16 *)weft_operand_at(move->from, late, at), move->from.flag,
                                 &unused))
      return false;
  }
  return true;
}
