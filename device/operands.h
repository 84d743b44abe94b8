/* Lists of buffers for <weft/device/path.h> to read or write. */
#pragma once

#include <weft/device/target.h>

/* Build these with the functions below: once inlined, their constants remove the cases that do not apply. */
typedef struct weft_operands {
  const void *first; /* the first buffer; or, if `listed`, an array of pointers */
  size_t stride;     /* from one buffer to the next; or, if `listed`, what to add to each pointer */
  char *own_data;
  WEFT_FIELD(uint32_t) flag;
  WEFT_FIELD(int) count;
  WEFT_FIELD(int) own;  /* the operand that is plain memory at `own_data`, or is left out */
  WEFT_FIELD(int) peer; /* who writes the first operand; the next rank writes the next */
  WEFT_FIELD(bool)
  single, unrolled, listed, packets, multicast, has_own, skips_own, streamed, rolled, guarded, is_short;
} weft_operands;

/* `count` buffers, `stride` bytes apart. */
WEFT_INLINE weft_operands weft_strided(const void *first, size_t stride, int count) {
  weft_operands list = {first, stride, NULL,  0,     count, 0,     0,     false, false,
                        false, false,  false, false, false, false, false, false, false};
  return list;
}

/* A list of one buffer. */
WEFT_INLINE weft_operands weft_buffer(const void *data) {
  weft_operands list = weft_strided(data, 0, 1);
  list.single = list.unrolled = true;
  return list;
}

/* A multicast address. As a destination it is every rank's buffer. As a source, which cannot be packets, it is
 * their reduction by the switch: see <weft/device/switch.h>. */
WEFT_INLINE weft_operands weft_multicast(const void *address) {
  weft_operands list = weft_buffer(address);
  list.multicast = true;
  return list;
}

/* `count` buffers, each `offset` bytes past one of `pointers`, which are best kept in shared memory. */
WEFT_INLINE weft_operands weft_listed(char *const *pointers, size_t offset, int count) {
  weft_operands list = weft_strided((const void *)pointers, offset, count);
  list.listed = true;
  return list;
}

/* The same sources, with the promise that their count is a `constant` once all is inlined. Up to eight of them then
 * get a loop of their own, which keeps twice as many loads in flight. A false promise is only slow. */
WEFT_INLINE weft_operands weft_unrolled(weft_operands list, bool constant) {
  list.unrolled = constant;
  return list;
}

/* The same sources, with the promise that they are under 2 GiB, for a transfer that gives each thread only a few units.
 * Its time is that of a warp's instructions, so it gets a loop with half the loads in flight, and narrow offsets. */
WEFT_INLINE weft_operands weft_short(weft_operands list, bool is_short) {
  list.is_short = is_short;
  return list;
}

/* The same destinations, for a count that is known only at run time: one short loop then serves any number of them. */
WEFT_INLINE weft_operands weft_rolled(weft_operands list, bool rolled) {
  list.rolled = rolled;
  return list;
}

/* The same buffers as 16-byte packets. They are 16-byte aligned, and take twice their data's bytes rounded up
 * to 8. As sources, they are waited for from ranks `peer`, `peer` + 1, and so on. */
WEFT_INLINE weft_operands weft_as_packets(weft_operands list, uint32_t flag, int peer) {
  list.packets = true;
  list.flag = flag;
  list.peer = peer;
  return list;
}

/* The same list, but operand `own` is plain memory at `data`: a rank sends nothing to itself. */
WEFT_INLINE weft_operands weft_with_own(weft_operands list, int own, const void *data) {
  list.own = own;
  list.own_data = (char *)data;
  list.has_own = true;
  list.single = false;
  return list;
}

/* The same destinations, but nothing is written to operand `own`. */
WEFT_INLINE weft_operands weft_without_own(weft_operands list, int own) {
  list.own = own;
  list.skips_own = true;
  list.single = false;
  return list;
}

/* The same destinations, with a hint that the cache should let go of their lines first, and so keep those that are
 * about to be read. If one of them is the rank's own, the hint is for that alone. */
WEFT_INLINE weft_operands weft_streamed(weft_operands list) {
  list.streamed = true;
  return list;
}

/* The same destinations, which are written only while the comm is healthy. The look comes after the sources' loads, so
 * a thread that was held up never passes on what a peer has put into its buffer since it failed. */
WEFT_INLINE weft_operands weft_unless_failed(weft_operands list) {
  list.guarded = true;
  return list;
}

WEFT_INLINE bool weft_operand_skipped(weft_operands list, int i) { return list.skips_own && i == list.own; }
WEFT_INLINE bool weft_operand_is_own(weft_operands list, int i) { return list.has_own && i == list.own; }
WEFT_INLINE bool weft_operand_streams(weft_operands list, int i) {
  return list.streamed && (!list.has_own || i == list.own);
}
WEFT_INLINE bool weft_operand_is_packets(weft_operands list, int i) {
  return list.packets && !weft_operand_is_own(list, i);
}

/* Where buffer `i` keeps the data byte `at`, even if an own operand stands in for it. */
WEFT_INLINE char *weft_operand_base(weft_operands list, int i, size_t at) {
  size_t offset = list.packets ? 2 * at : at;
  if (list.listed) return ((char *const *)list.first)[i] + (list.stride + offset);
  return (char *)list.first + offset + i * list.stride;
}

WEFT_INLINE char *weft_operand_at(weft_operands list, int i, size_t at) {
  char *base = weft_operand_base(list, i, at);
  return weft_operand_is_own(list, i) ? (char *)((size_t)list.own_data + at) : base;
}

/* Whether every plain operand starts on a multiple of `unit`. */
WEFT_INLINE bool weft_operands_aligned(weft_operands list, size_t unit) {
  size_t bits = (size_t)list.own_data;
  if (!list.packets) bits |= list.stride | (list.listed ? 0 : (size_t)list.first);
  if (list.packets || !list.listed) return bits % unit == 0;
  WEFT_UNROLL_8
  for (int i = 0; i < list.count; i++) bits |= (size_t)((char *const *)list.first)[i];
  return bits % unit == 0;
}
