/* One kernel's turn on a coll: enter, agree with the peers on the call, leave. Every algorithm uses these. */
#pragma once

#include <weft/device/barrier.h>
#include <weft/device/path.h>

#include "algorithms/collectives/launch.h"

typedef struct turn {
  const launch *args;
  int ranks;
  bool unrolled;        /* the kernel is made for that number, so it is a constant */
  bool common;          /* the kernel is made for the common sums */
  char *const *scratch; /* every rank's, listed in shared memory */
  uint64_t epoch;
  uint32_t stop, flag;
  size_t packets; /* the offset of this turn's packet area */
} turn;

/* Defines a kernel for each of the usual numbers of ranks and one for any other, all running body(turn). */
#define KERNELS_BY_RANKS(name, threads, body, common)                                     \
  WEFT_BOUNDED_KERNEL(name##_2, threads, launch, a) { body(enter(&a, 2, true, common)); } \
  WEFT_BOUNDED_KERNEL(name##_4, threads, launch, a) { body(enter(&a, 4, true, common)); } \
  WEFT_BOUNDED_KERNEL(name##_8, threads, launch, a) { body(enter(&a, 8, true, common)); } \
  WEFT_BOUNDED_KERNEL(name##_any, threads, launch, a) { body(enter(&a, a.ranks, false, common)); }

/* The common sums have kernels of their own, which are smaller and so start sooner. */
#define KERNEL_FAMILY(name, threads, body)             \
  KERNELS_BY_RANKS(name##_common, threads, body, true) \
  KERNELS_BY_RANKS(name, threads, body, false)

/* A block's last warp is its steward. It deals with descriptors and barriers while the others, the movers, deal
 * with data, so that neither's latency is added to the other's. */
WEFT_INLINE uint32_t movers(void) { return weft_block_threads() - weft_warp_size(); }
WEFT_INLINE bool is_steward(void) { return weft_thread_index() >= movers(); }

/* These two groups only divide work. */
WEFT_INLINE weft_group block_movers(void) {
  weft_group group = {weft_thread_index(), movers(), WEFT_BLOCK, 0};
  return group;
}

WEFT_INLINE weft_group grid_movers(void) {
  weft_group group = {weft_block_index() * movers() + weft_thread_index(), weft_grid_blocks() * movers(), WEFT_GRID, 0};
  return group;
}

/* One buffer for each rank: `stride` bytes apart, or `offset` bytes past each of `pointers`. */
WEFT_INLINE weft_operands strided(turn t, const void *first, size_t stride) {
  return weft_unrolled(weft_strided(first, stride, t.ranks), t.unrolled);
}

WEFT_INLINE weft_operands listed(turn t, char *const *pointers, size_t offset) {
  return weft_unrolled(weft_listed(pointers, offset, t.ranks), t.unrolled);
}

WEFT_INLINE bool combine(turn t, weft_group group, weft_operands to, weft_operands from, size_t bytes) {
  return weft_combine_as(group, to, from, bytes, t.args->how, t.common, t.args->watch);
}

WEFT_INLINE weft_packet16 *mailbox(turn t, scratch_head *head, int sender) {
  return (weft_packet16 *)head->mailboxes[t.epoch % 2][sender];
}

WEFT_INLINE void post_descriptor(turn t) {
  const launch *a = t.args;
  weft_group warp = weft_warp();
  if (t.stop) return;
  weft_fence_earlier_kernels(); /* the descriptor invites peers to read what those left in the input */
  WEFT_ROLLED
  for (int peer = (int)warp.index; peer < t.ranks; peer += (int)warp.size) {
    if (peer == a->rank) continue;
    weft_packet16 *to = mailbox(t, (scratch_head *)t.scratch[peer], a->rank);
    weft_packet16_write(&to[0], a->call.count, t.flag);
    weft_packet16_write(&to[1], a->call.form, t.flag);
    weft_packet16_write(&to[2], a->call.in, t.flag);
    weft_packet16_write(&to[3], a->call.out, t.flag);
  }
}

/* Turns alternate between two packet areas and two sets of mailboxes. Two are enough, because no turn ends without
 * every peer's descriptor, which shows that the peer has finished the turn before. */
WEFT_INLINE turn enter(const launch *a, int ranks, bool unrolled, bool common) {
  WEFT_SHARED char *scratch[WEFT_MAX_DOMAIN];
  WEFT_ROLLED
  for (int r = (int)weft_thread_index(); r < ranks; r += (int)weft_block_threads()) scratch[r] = a->scratch[r];
  weft_block_sync();

  weft_await_predecessor();
  if (a->early) weft_release_successor(); /* only now, so that at most two kernels of a rank are resident */

  uint64_t epoch = weft_epoch_read(&a->head->epoch);
  uint32_t flag = (uint32_t)epoch | 0x80000000; /* never 0, which cleared memory holds */
  uint32_t stop = (uint32_t)weft_load_cached(&a->watch->stop);
  turn t = {a, ranks, unrolled, common, scratch, epoch, stop, flag, a->packets + epoch % 2 * a->packet_area_bytes};
  if (weft_block_index() == 0 && is_steward()) post_descriptor(t);
  return t;
}

/* Waits for `peer`'s descriptor, and fails the comm unless it describes the same call. */
WEFT_INLINE bool hear_from(turn t, int peer, descriptor *theirs) {
  const launch *a = t.args;
  const weft_packet16 *from = mailbox(t, a->head, peer);
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    weft_packet16 packets[DESCRIPTOR_WORDS];
    bool arrived = true;
    WEFT_UNROLL
    for (int i = 0; i < DESCRIPTOR_WORDS; i++) packets[i] = weft_load_pair_if(true, &from[i]);
    WEFT_UNROLL
    for (int i = 0; i < DESCRIPTOR_WORDS; i++) arrived &= !weft_packet16_strays(packets[i], t.flag);
    descriptor heard = {weft_unpack16(packets[0]), weft_unpack16(packets[1]), weft_unpack16(packets[2]),
                        weft_unpack16(packets[3])};
    *theirs = heard;
    if (arrived) break;
    const uint64_t *word = &from->low + spins % (2 * DESCRIPTOR_WORDS);
    if (spins < WEFT_SPINS) weft_pause();
    else if (!weft_wait_slowly(a->watch, word, t.flag, WEFT_WAIT_CALL, peer)) return false;
  }
  if (theirs->count == a->call.count && theirs->form == a->call.form) return true;
  weft_fail(a->watch, WEFT_FAULT_MISMATCH, peer, a->call.count, a->call.form, theirs->count, theirs->form);
  return false;
}

/* The steward checks every peer's call. If the movers wait for data that a mismatched peer will never send, this
 * is what stops them. */
WEFT_INLINE bool agree(turn t) {
  weft_group warp = weft_warp();
  descriptor theirs;
  bool agreed = true;
  WEFT_ROLLED
  for (int peer = (int)warp.index; peer < t.ranks && agreed; peer += (int)warp.size)
    if (peer != t.args->rank) agreed = hear_from(t, peer, &theirs);
  return agreed;
}

/* Waits until the grid's other blocks have left. That needs no deadline of its own: each of them has one. */
WEFT_OUTLINE void await_own_blocks(const scratch_head *head, uint64_t epoch) {
  if (weft_thread_index() == 0)
    while (weft_load_acquire(&head->epoch) != weft_epoch_end(epoch)) weft_nap();
  weft_block_sync();
}

/* Peers that were invited to write to the output may be at it still. One that has not left this turn after a while
 * is taken to be dead, or not to have begun it, and then it will find the comm stopped and write nothing. */
WEFT_OUTLINE void await_peers(char *const *scratch, int ranks, uint64_t epoch, uint64_t patience) {
  uint64_t start = weft_ticks();
  WEFT_ROLLED
  for (int peer = (int)weft_thread_index(); peer < ranks; peer += (int)weft_block_threads()) {
    const uint64_t *word = &((const scratch_head *)scratch[peer])->epoch;
    while (!weft_reached(WEFT_WAIT_BARRIER, weft_load_acquire(word), weft_epoch_end(epoch)) &&
           weft_ticks() - start < patience)
      weft_nap();
  }
  weft_block_sync();
}

/* The stores are relaxed where they can be, as any to a packet area must be. */
WEFT_OUTLINE void fill(char *to, size_t bytes, uint64_t word) {
  weft_group block = weft_block();
  weft_pair data = {word, word};
  WEFT_ROLLED
  for (size_t at = block.index * sizeof data; at < bytes; at += block.size * sizeof data) {
    uint32_t part = (uint32_t)(bytes - at < sizeof data ? bytes - at : sizeof data);
    if (part == sizeof data && (size_t)to % sizeof data == 0) weft_store_pair_if(true, (weft_pair *)(to + at), data);
    else weft_store_part(to + at, data, part);
  }
}

/* One block makes the whole output NaN, or all ones. If all waited to, a late block might never start. */
WEFT_INLINE void clean_up_failure(turn t) {
  const launch *a = t.args;
  uint64_t mark = weft_epoch_end(t.epoch) | 1;
  uint64_t before = weft_thread_index() == 0 ? weft_exchange(&a->head->cleaner, mark) : mark;
  if (weft_block_all(before == mark)) return;
  await_own_blocks(a->head, t.epoch);
  bool first_failure = !weft_block_all(before != 0); /* later calls invite nobody */
  if (first_failure && a->call.out)
    await_peers(t.scratch, t.ranks, t.epoch, (uint64_t)WEFT_GRACE_MS * a->watch->ticks_per_ms);
  fill(a->whole_out, a->whole_bytes, weft_is_fnuz(a->how.type) ? 0x8080808080808080 : UINT64_MAX);
}

/* `ok` is whether this thread's part went well. */
WEFT_INLINE void leave(turn t, bool ok) {
  const launch *a = t.args;
  bool first = weft_thread_index() == 0, scrub = (t.epoch + 2) % SCRUB_PERIOD < 2;
  ok = weft_block_all(weft_sound(a->watch, t.stop) && ok);
  if (first && (scrub || !ok)) weft_fence(); /* this block's accesses come before any fill */
  if (first) weft_epoch_advance(&a->head->epoch);

  if (WEFT_RARELY(!ok)) {
    clean_up_failure(t);
  } else if (WEFT_RARELY(scrub) && weft_block_index() == 0) {
    await_own_blocks(a->head, t.epoch);
    fill((char *)a->head + t.packets, a->packet_area_bytes, 0);
  }
}
