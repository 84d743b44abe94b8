/* How ranks pass a queue's slots back and forth. For sequence number n a writer waits until its readers have released n
 * - 2, fills the slot and says so; the readers wait for that, read, and release. Within a domain those words are flags,
 * and across the network signals, one way for data and the other for releases.
 *
 * A whole block makes these calls. Those that return false do so in all its threads, once the comm has failed. */
#pragma once

#include <weft/device/channel.h>
#include <weft/device/failure.h>
#include <weft/device/journal.h>

#include "algorithms/moe/kernels/task.h"

#define FOR_EACH_OF_BLOCK(i, count) \
  WEFT_ROLLED                       \
  for (uint32_t i = weft_thread_index(); (i) < (uint32_t)(count); (i) += weft_block_threads())

#define FOR_EACH_OF_WARPS(i, count)                                                  \
  WEFT_ROLLED                                                                        \
  for (uint32_t i = weft_thread_index() / weft_warp_size(); (i) < (uint32_t)(count); \
       (i) += weft_block_threads() / weft_warp_size())

WEFT_INLINE uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }

WEFT_INLINE bool fail(const moe_constants *constants, moe_fault fault, int peer, uint64_t a, uint64_t b, uint64_t c) {
  weft_fail(constants->watch, WEFT_FAULT_LIBRARY, peer, fault, a, b, c);
  return false;
}

typedef struct moe_sequence {
  uint64_t number;
  size_t slot; /* its offset in an area */
  uint32_t slot_queue, call_tag;
  uint64_t batch; /* the number in the handle; or 0 if the call has none to compare */
} moe_sequence;

WEFT_INLINE uint32_t queue_of(const moe_constants *constants, moe_flow flow, uint32_t block_lane) {
  return flow * constants->block_lanes + block_lane;
}

WEFT_INLINE moe_sequence sequence_of(const moe_constants *constants, moe_flow flow, uint32_t block_lane,
                                     uint64_t number, uint32_t call_tag, uint64_t batch) {
  size_t parity = number % MOE_SLOTS, before_combine = constants->dispatch_bytes + constants->exposure_bytes;
  size_t in_block_lanes = (block_lane * MOE_SLOTS + parity) * (before_combine + constants->combine_bytes);
  size_t slot = MOE_SLOTS * constants->announcement_bytes + in_block_lanes + (flow == COMBINES ? before_combine : 0);
  moe_sequence sequence = {number, flow == ANNOUNCEMENTS ? parity * constants->announcement_bytes : slot,
                           queue_of(constants, flow, block_lane), call_tag, batch};
  return sequence;
}

/* The next sequence number with which this rank sends, or receives. */
WEFT_INLINE moe_sequence next_sequence(const moe_constants *constants, moe_flow flow, uint32_t block_lane, bool sends,
                                       uint32_t call_tag, uint64_t batch) {
  moe_sequences *sequences = &constants->state->sequences[queue_of(constants, flow, block_lane)];
  uint64_t *last = sends ? &sequences->sent : &sequences->received, number = *last + 1;
  weft_block_sync();
  if (weft_thread_index() == 0) *last = number;
  return sequence_of(constants, flow, block_lane, number, call_tag, batch);
}

/* A slot queue has words for each rank. Each slot has a flag, with the sequence number and the call tag that it is
 * ready with, and after that the number of its batch. The last word is the sequence number that has been released. */
WEFT_INLINE uint64_t *flags_of(const moe_constants *constants, char *window, uint32_t slot_queue, int rank) {
  return (uint64_t *)window + (size_t)(slot_queue * constants->ranks + rank) * MOE_QUEUE_WORDS;
}

WEFT_INLINE uint64_t *release_flag(const moe_constants *constants, char *window, uint32_t slot_queue, int rank) {
  return flags_of(constants, window, slot_queue, rank) + MOE_QUEUE_WORDS - 1;
}

WEFT_INLINE uint64_t *ready_flag(const moe_constants *constants, char *window, moe_sequence sequence, int rank) {
  return flags_of(constants, window, sequence.slot_queue, rank) + sequence.number % MOE_SLOTS * 2;
}

WEFT_INLINE uint64_t ready_word(moe_sequence sequence) {
  return weft_pack8(sequence.call_tag, (uint32_t)sequence.number);
}

/* The offset of the slot for a relayed rank, in either window. */
WEFT_INLINE size_t slot_of(const moe_constants *constants, moe_sequence sequence, int relayed) {
  return constants->flag_bytes + relayed * constants->area_bytes + sequence.slot;
}

typedef struct moe_links {
  int first, count;
} moe_links;

WEFT_INLINE moe_links relay_links(const moe_constants *constants) {
  moe_links links = {0, constants->domains - 1};
  return links;
}

WEFT_INLINE moe_links relayed_links(const moe_constants *constants) {
  moe_links links = {constants->domains - 1, constants->relayed_ranks - 1};
  return links;
}

WEFT_INLINE int link_of_relayed(const moe_constants *constants, int relayed) {
  return constants->domains - 2 + relayed;
}

WEFT_INLINE int rank_of_relayed(const moe_constants *constants, int relayed) {
  return relayed ? constants->links[link_of_relayed(constants, relayed)].peer : constants->rank;
}

WEFT_INLINE const weft_channel *channel_of(const moe_constants *constants, moe_sequence sequence, uint32_t link) {
  return &constants->channels[sequence.slot_queue * (constants->domains + constants->relayed_ranks - 2) + link];
}

/* Waits until the domain's ranks have released the queue's slots up to sequence `number`. */
WEFT_INLINE bool await_releases(const moe_constants *constants, uint32_t slot_queue, uint64_t number) {
  bool released = true;
  FOR_EACH_OF_BLOCK(i, constants->members) {
    int peer = constants->member_ranks[i];
    const uint64_t *flag = release_flag(constants, constants->window, slot_queue, peer);
    released = released && weft_wait_for(constants->watch, flag, number, WEFT_WAIT_RECEIVE, peer, true);
  }
  return weft_block_all(released);
}

/* Waits until the slots may be written, in the domain and over `links`. A peer that has released a slot also
 * has all of its data, so the sources of its puts need no flush. */
WEFT_INLINE bool await_room(const moe_constants *constants, moe_sequence sequence, moe_links links) {
  bool room = true;
  FOR_EACH_OF_BLOCK(i, sequence.number > MOE_SLOTS ? links.count : 0)
    room = room && weft_wait(weft_thread(), channel_of(constants, sequence, links.first + i));
  return (!links.count || weft_block_all(room)) &&
         await_releases(constants, sequence.slot_queue, sequence.number - MOE_SLOTS);
}

/* Tells the domain that the slots of `count` relayed ranks are ready, after all that the block has written. */
WEFT_INLINE void notify_domain(const moe_constants *constants, moe_sequence sequence, int first_relayed, int count) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, count * constants->members) {
    int rank = rank_of_relayed(constants, first_relayed + (int)i / constants->members);
    uint64_t *flag = ready_flag(constants, constants->member_windows[i % constants->members], sequence, rank);
    if (sequence.batch) weft_store_relaxed(flag + 1, sequence.batch);
    weft_notify(constants->watch, flag, ready_word(sequence), false, true);
  }
}

/* The same over `links`, after the puts of all the block's threads. A signal carries nothing, so the flag is put
 * too. */
WEFT_INLINE void notify_links(const moe_constants *constants, moe_sequence sequence, moe_links links) {
  uint64_t *word = ready_flag(constants, constants->network, sequence, constants->rank);
  if (weft_thread_index() == 0) word[0] = ready_word(sequence), word[1] = sequence.batch;
  weft_block_sync();
  size_t at = (char *)word - constants->network;
  FOR_EACH_OF_BLOCK(i, links.count)
    weft_put_signal(weft_thread(), channel_of(constants, sequence, links.first + i), at, at, 2 * sizeof *word);
}

/* `word` is what `flag` has been raised to. */
WEFT_INLINE bool same_call(const moe_constants *constants, moe_sequence sequence, const uint64_t *flag, uint64_t word,
                           int peer) {
  if ((uint32_t)word != sequence.call_tag)
    return fail(constants, MOE_OTHER_CALL, peer, sequence.call_tag, (uint32_t)word, 0);
  uint64_t batch = sequence.batch ? weft_load_relaxed(flag + 1) : 0;
  return batch == sequence.batch || fail(constants, MOE_OTHER_BATCH, peer, sequence.call_tag, sequence.batch, batch);
}

/* For one thread: waits for the flag that `host` raises in the name of `rank`. */
WEFT_INLINE bool await_ready(const moe_constants *constants, moe_sequence sequence, int rank, int host,
                             weft_wait_kind kind) {
  const uint64_t *flag = ready_flag(constants, constants->window, sequence, rank);
  uint64_t seen = weft_load_acquire(flag), wanted = (uint32_t)sequence.number;
  if (seen >> 32 == wanted) return same_call(constants, sequence, flag, seen, host);
  return weft_wait_on(seen, constants->watch, flag, wanted, host == rank ? kind : WEFT_WAIT_RELAYED, host, true) &&
         same_call(constants, sequence, flag, weft_load_relaxed(flag), host);
}

WEFT_INLINE bool await_members(const moe_constants *constants, moe_sequence sequence) {
  bool ready = true;
  FOR_EACH_OF_BLOCK(i, constants->members)
    ready = ready &&
            await_ready(constants, sequence, constants->member_ranks[i], constants->member_ranks[i], WEFT_WAIT_PACKET);
  return weft_block_all(ready);
}

WEFT_INLINE bool await_links(const moe_constants *constants, moe_sequence sequence, moe_links links) {
  bool ready = true;
  FOR_EACH_OF_BLOCK(i, links.count) {
    const weft_channel *channel = channel_of(constants, sequence, links.first + i);
    const uint64_t *flag = ready_flag(constants, constants->network, sequence, channel->peer);
    ready = ready && weft_wait(weft_thread(), channel) && same_call(constants, sequence, flag, *flag, channel->peer);
  }
  return weft_block_all(ready);
}

/* These two come after all that the block has read. */
WEFT_INLINE void release_domain(const moe_constants *constants, moe_sequence sequence) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, constants->members)
    weft_notify(constants->watch,
                release_flag(constants, constants->member_windows[i], sequence.slot_queue, constants->rank),
                sequence.number, false, true);
}

WEFT_INLINE void release_links(const moe_constants *constants, moe_sequence sequence, moe_links links) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, links.count) weft_signal(weft_thread(), channel_of(constants, sequence, links.first + i));
}

WEFT_INLINE bool still_healthy(const moe_constants *constants) {
  weft_watch *watch = constants->watch;
  bool healthy = true;
  if (weft_thread_index() == 0) {
    uint64_t stop = weft_load_relaxed(&watch->stop);
    healthy = weft_healthy(watch, weft_poll_host_abort(watch, stop, weft_epoch_read(&constants->state->epoch)));
  }
  return weft_block_all(healthy);
}

WEFT_INLINE bool sends_in(const moe_task *a, int kind) {
  bool refused = a->call_tag % (1 << MOE_TAG_SIZE_SHIFT) == MOE_REFUSAL;
  uint32_t steps = refused ? MOE_ANNOUNCE | MOE_SEND | MOE_RECEIVE : a->steps;
  if (a->call_tag == moe_refusal_tag(MOE_COMBINE_CALL) || a->call_tag % (1 << MOE_TAG_SIZE_SHIFT) == MOE_COMBINE)
    return kind == COMBINES && steps & MOE_SEND;
  if (kind == MOE_RELAYING) return steps & MOE_RECEIVE && a->constants.domains > 1;
  return kind != COMBINES && steps & (kind == DISPATCHES ? MOE_SEND : MOE_ANNOUNCE);
}

/* Flows have flags of their own, so only hosts can see that ranks differ in their order. They go by these counts. */
WEFT_INLINE void note_call(const moe_task *a) {
  uint64_t word = moe_call_word(a);
  WEFT_UNROLL
  for (int kind = 0; kind < MOE_SEND_KINDS; kind++) {
    uint64_t count = a->constants.state->sends[kind] += sends_in(a, kind);
    word |= count % (1 << MOE_SENDS_BITS) << (MOE_SENDS_SHIFT + MOE_SENDS_BITS * kind);
  }
  weft_journal_begin(&a->constants.journal, word, moe_batch_word(a));
}

/* Begins a kernel. Those that follow a failure stay out of the journal, which thus keeps the calls that led to it. */
WEFT_INLINE bool enter(const moe_task *a) {
  if (!still_healthy(&a->constants)) return false;
  if (weft_thread_index() == 0 && weft_block_index() == 0) note_call(a);
  return true;
}

/* The first block to fail poisons the outputs, once the others have left. Peers may be writing a round of rows that
 * were exposed, and get time to end it; later calls expose none. */
WEFT_OUTLINE void leave_and_poison(const moe_task *a) {
  moe_state *state = a->constants.state;
  bool first_failure;
  if (!weft_elect_filler(&state->cleaner, &state->epoch, weft_leave_fenced(&state->epoch), &first_failure)) return;
  uint64_t start = weft_ticks(), grace = (uint64_t)WEFT_GRACE_MS * a->constants.watch->ticks_per_ms;
  while (weft_thread_index() == 0 && first_failure && a->exposes_output && weft_ticks() - start < grace) weft_nap();
  weft_block_sync();
  WEFT_ROLLED
  for (int i = 0; i < MOE_OUTPUTS; i++) weft_fill((char *)a->outputs[i].data, a->outputs[i].bytes, ~(uint64_t)0);
}

/* Ends a kernel. A block that has written outputs has since made a release fence, in its first thread. A peer that has
 * failed may have overwritten rows that it exposed, but it stops this rank before that. */
WEFT_INLINE void leave(const moe_task *a, bool done) {
  if (!done || !still_healthy(&a->constants)) leave_and_poison(a);
  else if (weft_thread_index() == 0) weft_epoch_advance(&a->constants.state->epoch);
}
