/* The conditional accesses of target.h, for targets on which a branch serves as well as a predicate. */
#pragma once

WEFT_INLINE weft_pair weft_load_pair_if(bool when, const weft_pair *from) {
  if (when) WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_LOAD, from, sizeof *from));
  weft_pair pair = {when ? weft_load_relaxed(&from->low) : 0, when ? weft_load_relaxed(&from->high) : 0};
#ifdef WEFT_ON_CPU
  if (when) weft_lane_note_read(&from->high);
#endif
  return pair;
}

WEFT_INLINE void weft_store_pair_if(bool when, weft_pair *to, weft_pair pair) {
  if (!when) return;
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_STORE, to, sizeof *to));
  weft_store_relaxed(&to->low, pair.low);
  weft_store_relaxed(&to->high, pair.high);
}

WEFT_INLINE weft_pair weft_load_plain_if(bool when, const void *from, size_t bytes) {
  weft_pair data = {0, 0};
  if (when) WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_LOAD, from, bytes));
  // NOLINTNEXTLINE(clang-analyzer-core.FixedAddressDereference): it loses track of an operand list's flags
  if (when && bytes == 16) data = *(const weft_pair *)from;
  if (when && bytes == 8) data.low = *(const weft_alias64 *)from;
  return data;
}

WEFT_INLINE void weft_store_plain_if(bool when, void *to, weft_pair data, size_t bytes) {
  if (when) WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_STORE, to, bytes));
  if (when && bytes == 16) *(weft_pair *)to = data;
  if (when && bytes == 8) *(weft_alias64 *)to = data.low;
}

WEFT_INLINE void weft_stream_if(bool when, void *to, weft_pair data) { weft_store_plain_if(when, to, data, 16); }

WEFT_INLINE void weft_prefetch(const void *data) { (void)data; }

WEFT_INLINE void weft_add_unless(uint32_t unless, uint64_t *word, uint64_t value) {
  if (!unless) weft_add_relaxed(word, value);
}
