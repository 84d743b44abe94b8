/* Accesses to the first `bytes`, which may be none, of a `unit` of 8 or 16 bytes that lies anywhere in device memory.
 *
 *   weft_load_raw, weft_realign   a load in two steps, so that many can be in flight. The rest of the unit may read as
 *                                 anything. `offset` is a multiple of the unit. `aligned` is a promise that saves work
 *   weft_store_unaligned          writes no other byte; `streams` as weft_stream_if does
 *   weft_store_several            the same for up to four units of 16 bytes that lie `step` apart. Each byte of
 *                                 `sizes` has the bytes of one */
#pragma once

#include <weft/device/convert.h>
#include <weft/device/target.h>

typedef uint16_t __attribute__((may_alias)) weft_alias16;

/* Up to a unit of plain memory, wherever it lies, shared memory too. What is missing reads as zero. */
WEFT_INLINE weft_pair weft_load_part(const char *from, uint32_t bytes) {
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_LOAD, from, bytes));
  if (bytes == 16 && (size_t)from % 16 == 0) return *(const weft_pair *)from;
  weft_pair data = {0, 0};
  if (bytes == 8 && (size_t)from % 8 == 0) return data.low = *(const weft_alias64 *)from, data;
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
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_STORE, to, bytes));
  if ((bytes == 8 || bytes == 16) && ((size_t)to & (bytes - 1)) == 0) {
    if (bytes == 16) *(weft_pair *)to = data;
    else *(weft_alias64 *)to = data.low;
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

#ifdef __CUDA_ARCH__
/* NVIDIA's accesses must be aligned. So a load takes the aligned words that hold any of its bytes, which cannot cross
 * into another page. Neighbouring threads load some of the same, and L1 fetches those once. */
typedef struct weft_raw {
  uint64_t words[3];
} weft_raw;

/* The four words from byte `start` on, which is less than 8, of six. */
WEFT_INLINE weft_quad weft_shift_words(const uint32_t words[6], uint32_t start) {
  uint32_t picked[5];
  weft_quad quad;
  WEFT_UNROLL
  for (int i = 0; i < 5; i++) picked[i] = start & 4 ? words[i + 1] : words[i];
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) quad.lanes[i] = __funnelshift_r(picked[i], picked[i + 1], 8 * start);
  return quad;
}

WEFT_INLINE weft_raw weft_load_raw(const char *from, size_t offset, int bytes, int unit, bool aligned) {
  weft_raw raw = {{0, 0, 0}};
  if (aligned) {
    weft_pair data = weft_load_plain_if(bytes, from + offset, unit);
    raw.words[0] = data.low, raw.words[1] = data.high;
    return raw;
  }
  int skew = (int)((size_t)from % 8), end = bytes ? skew + bytes : 0;
  const char *start = (const char *)((size_t)from & ~(size_t)7) + offset;
  WEFT_UNROLL
  for (int i = 0; i < 3; i++)
    if (8 * i <= unit) raw.words[i] = weft_load_plain_if(end > 8 * i, start + 8 * i, 8).low;
  return raw;
}

WEFT_INLINE weft_pair weft_realign(weft_raw raw, const char *from, bool aligned) {
  weft_pair data = {raw.words[0], raw.words[1]};
  uint32_t words[6];
  WEFT_UNROLL
  for (int i = 0; i < 6; i++) words[i] = (uint32_t)(raw.words[i / 2] >> i % 2 * 32);
  return aligned ? data : weft_quad_to_pair(weft_shift_words(words, (uint32_t)(size_t)from));
}

WEFT_INLINE void weft_store_aligned_if(bool when, char *to, weft_pair data, int unit, bool streams) {
  if (unit == 16) weft_stream_if(when && streams, to, data);
  weft_store_plain_if(when && !(unit == 16 && streams), to, data, unit);
}

WEFT_INLINE void weft_store_byte_if(bool when, char *to, uint32_t byte) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u8 [%0], %1; }"
               :
               : "l"(to), "r"(byte), "r"((uint32_t)when)
               : "memory");
}

WEFT_INLINE uint32_t weft_lane_index(void) {
  uint32_t lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

/* Whether all of the warp happens to be here, with units that follow each other, and the same `kind`, which is not 0.
 * Nobody waits for that. */
WEFT_INLINE bool weft_warp_is_in_line(const char *to, uint32_t kind, int unit) {
  if (__activemask() != ~0U) return false;
  int same;
  uint64_t start = (uint64_t)to - weft_lane_index() * unit;
  uint32_t starts = __match_all_sync(~0U, start, &same), kinds = __match_all_sync(~0U, kind, &same);
  return starts && kinds && kind;
}

/* Each narrow store of a warp would send all of its sectors again. So a lane takes the end of its neighbour's unit
 * and stores an aligned one. What the first lane then has is the two ends of the warp's bytes. A __syncwarp before and
 * after orders a lane's other accesses to its bytes as if it had stored them itself. */
WEFT_INLINE void weft_store_by_warp(bool when, char *to, size_t offset, weft_pair data, int unit, bool streams) {
  uint32_t lane = weft_lane_index(), skew = (uint32_t)(size_t)to % unit, start = unit - skew, both[8] = {0}, words[6],
           ends = 0;
  weft_quad own = weft_pair_to_quad(data);
  WEFT_UNROLL
  for (int i = 0; i < unit / 4; i++)
    both[i] = __shfl_sync(~0U, own.lanes[i], lane - 1), both[unit / 4 + i] = own.lanes[i];
  WEFT_UNROLL
  for (int i = 0; i < 6; i++) words[i] = unit == 16 && start & 8 ? both[i + 2] : both[i];
  weft_quad shifted = weft_shift_words(words, start);
  char *aligned = (char *)((size_t)to & -(size_t)unit) + offset;
  weft_store_aligned_if(when && lane, aligned, weft_quad_to_pair(shifted), unit, streams);
  WEFT_UNROLL
  for (int i = 0; i < unit / 4; i++) {
    uint32_t word = __shfl_sync(~0U, shifted.lanes[i], 0);
    ends = lane >= 4 * i ? word : ends;
  }
  weft_store_byte_if(when && lane < unit, aligned + (int)(lane + (lane < skew ? 32 * unit : 0) - lane * unit),
                     ends >> 8 * (lane % 4));
}

WEFT_INLINE void weft_store_ragged(char *to, weft_pair data, int bytes, int unit, bool streams) {
  if (weft_warp_is_in_line(to, bytes == unit, unit)) {
    __syncwarp();
    weft_store_by_warp(true, to, 0, data, unit, streams);
    __syncwarp();
    return;
  }
  weft_quad quad = weft_pair_to_quad(data);
  WEFT_UNROLL
  for (int i = 0; i < unit; i++) weft_store_byte_if(i < bytes, to + i, quad.lanes[i / 4] >> 8 * (i % 4));
}

WEFT_OUTLINE void weft_store_ragged8(char *to, uint64_t word, int bytes) {
  weft_pair data = {word, 0};
  weft_store_ragged(to, data, bytes, 8, false);
}

WEFT_OUTLINE void weft_store_ragged16(char *to, uint64_t low, uint64_t high, int bytes, int streams) {
  weft_pair data = {low, high};
  weft_store_ragged(to, data, bytes, 16, streams);
}

WEFT_INLINE void weft_store_unaligned(char *to, weft_pair data, int bytes, int unit, bool streams) {
  bool whole = bytes == unit && (size_t)to % unit == 0;
  weft_store_aligned_if(whole, to, data, unit, streams);
  if (whole || !bytes) return;
  if (unit == 8) weft_store_ragged8(to, data.low, bytes);
  else weft_store_ragged16(to, data.low, data.high, bytes, streams);
}

WEFT_OUTLINE void weft_store_ragged64(char *to, size_t step, weft_pair a, weft_pair b, weft_pair c, weft_pair d,
                                      uint32_t sizes, int streams) {
  if (weft_warp_is_in_line(to, sizes & 0x0f0f0f0f ? 0 : sizes, 16)) {
    __syncwarp();
    WEFT_ROLLED
    for (size_t offset = 0; sizes; sizes >>= 16, offset += 2 * step, a = c, b = d) {
      weft_store_by_warp(true, to, offset, a, 16, streams);
      weft_store_by_warp(sizes & 0xff00, to, offset + step, b, 16, streams);
    }
    __syncwarp();
    return;
  }
  WEFT_ROLLED
  for (; sizes; sizes >>= 8, to += step, a = b, b = c, c = d) weft_store_unaligned(to, a, sizes & 0xff, 16, streams);
}

WEFT_INLINE void weft_store_several(char *to, size_t step, const weft_pair units[4], uint32_t sizes, bool streams) {
  if (sizes & 0x0f0f0f0f || (size_t)to % 16) {
    weft_store_ragged64(to, step, units[0], units[1], units[2], units[3], sizes, streams);
  } else if (streams) {
    WEFT_UNROLL
    for (int d = 0; d < 4; d++) weft_stream_if(sizes & 16 << 8 * d, to + d * step, units[d]);
  } else {
    WEFT_UNROLL
    for (int d = 0; d < 4; d++) weft_store_plain_if(sizes & 16 << 8 * d, to + d * step, units[d], 16);
  }
}

#else
/* AMD's GPUs and the CPU take any address, so they touch only the bytes that were asked for. */
typedef weft_pair weft_raw;

WEFT_OUTLINE weft_pair weft_load_short(const char *from, int bytes) { return weft_load_part(from, bytes); }
WEFT_OUTLINE void weft_store_short(char *to, weft_pair data, int bytes) { weft_store_part(to, data, bytes); }

WEFT_INLINE weft_raw weft_load_raw(const char *from, size_t offset, int bytes, int unit, bool aligned) {
  from += offset;
  if (!bytes || (aligned && bytes == unit)) return weft_load_plain_if(bytes, from, unit);
  if (bytes < unit) return weft_load_short(from, bytes);
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_LOAD, from, unit));
  weft_pair data = {0, 0};
  WEFT_MEMCPY(&data, from, unit);
  return data;
}

WEFT_INLINE weft_pair weft_realign(weft_raw raw, const char *from, bool aligned) {
  (void)from, (void)aligned;
  return raw;
}

WEFT_INLINE void weft_store_unaligned(char *to, weft_pair data, int bytes, int unit, bool streams) {
  (void)streams;
  if (bytes && bytes < unit) weft_store_short(to, data, bytes);
  if (bytes < unit) return;
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_STORE, to, unit));
  WEFT_MEMCPY(to, &data, unit);
}

WEFT_INLINE void weft_store_several(char *to, size_t step, const weft_pair units[4], uint32_t sizes, bool streams) {
  WEFT_UNROLL
  for (int d = 0; d < 4; d++) weft_store_unaligned(to + d * step, units[d], (int)(sizes >> 8 * d & 0xff), 16, streams);
}
#endif
