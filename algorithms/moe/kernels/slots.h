/* How ranks pass a track's slots back and forth. In turn n a writer waits until its readers have released turn n - 2,
 * fills the slot and says so; the readers wait for that, read, and release. Within a domain those words are flags, and
 * across the network signals, one way for data and the other for releases.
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

WEFT_INLINE bool fail(const moe_site *site, moe_fault fault, int peer, uint64_t a, uint64_t b, uint64_t c) {
  weft_fail(site->watch, WEFT_FAULT_LIBRARY, peer, fault, a, b, c);
  return false;
}

typedef enum moe_flow { DISPATCHES, COMBINES, ANNOUNCEMENTS } moe_flow;

typedef struct moe_turn {
  uint64_t number;
  size_t slot; /* its offset in an area */
  uint32_t track, note;
} moe_turn;

WEFT_INLINE uint32_t track_of(const moe_site *site, moe_flow flow, uint32_t lane) { return flow * site->lanes + lane; }

WEFT_INLINE moe_turn turn_of(const moe_site *site, moe_flow flow, uint32_t lane, uint64_t number, uint32_t note) {
  size_t parity = number % MOE_SLOTS,
         in_lanes = (lane * MOE_SLOTS + parity) * (site->dispatch_bytes + site->combine_bytes);
  size_t slot = MOE_SLOTS * site->announcement_bytes + in_lanes + (flow == COMBINES ? site->dispatch_bytes : 0);
  moe_turn turn = {number, flow == ANNOUNCEMENTS ? parity * site->announcement_bytes : slot, track_of(site, flow, lane),
                   note};
  return turn;
}

/* The next turn in which this rank sends, or receives. */
WEFT_INLINE moe_turn take_turn(const moe_site *site, moe_flow flow, uint32_t lane, bool sends, uint32_t note) {
  moe_turns *turns = &site->state->turns[track_of(site, flow, lane)];
  uint64_t *last = sends ? &turns->sent : &turns->received, number = *last + 1;
  weft_block_sync();
  if (weft_thread_index() == 0) *last = number;
  return turn_of(site, flow, lane, number, note);
}

/* A track has three flags for each rank: the turn and the note that each slot is ready with, and the turn released. */
WEFT_INLINE uint64_t *flag_of(const moe_site *site, char *window, uint32_t track, uint32_t which, int rank) {
  return (uint64_t *)window + (track * (MOE_SLOTS + 1) + which) * site->ranks + rank;
}

WEFT_INLINE uint64_t *ready_flag(const moe_site *site, char *window, moe_turn turn, int rank) {
  return flag_of(site, window, turn.track, turn.number % MOE_SLOTS, rank);
}

WEFT_INLINE uint64_t ready_word(moe_turn turn) { return weft_pack8(turn.note, (uint32_t)turn.number); }

/* The offset of the turn's slot for a ward, in either window. */
WEFT_INLINE size_t slot_of(const moe_site *site, moe_turn turn, int ward) {
  return site->flag_bytes + ward * site->area_bytes + turn.slot;
}

typedef struct moe_links {
  int first, count;
} moe_links;

WEFT_INLINE moe_links relay_links(const moe_site *site) {
  moe_links links = {0, site->domains - 1};
  return links;
}

WEFT_INLINE moe_links ward_links(const moe_site *site) {
  moe_links links = {site->domains - 1, site->wards - 1};
  return links;
}

WEFT_INLINE int link_of_ward(const moe_site *site, int ward) { return site->domains - 2 + ward; }

WEFT_INLINE int rank_of_ward(const moe_site *site, int ward) {
  return ward ? site->links[link_of_ward(site, ward)].peer : site->rank;
}

WEFT_INLINE const weft_channel *channel_of(const moe_site *site, moe_turn turn, uint32_t link) {
  return &site->channels[turn.track * (site->domains + site->wards - 2) + link];
}

/* Waits until the domain's ranks have released the track's turns up to `number`. */
WEFT_INLINE bool await_releases(const moe_site *site, uint32_t track, uint64_t number) {
  bool released = true;
  FOR_EACH_OF_BLOCK(i, site->members) {
    int peer = site->member_ranks[i];
    const uint64_t *flag = flag_of(site, site->window, track, MOE_SLOTS, peer);
    released = released && weft_wait_for(site->watch, flag, number, WEFT_WAIT_RECEIVE, peer, true);
  }
  return weft_block_all(released);
}

/* Waits until the turn's slots may be written, in the domain and over `links`. A peer that has released a turn also
 * has all of its data, so the sources of its puts need no flush. */
WEFT_INLINE bool await_room(const moe_site *site, moe_turn turn, moe_links links) {
  bool room = true;
  FOR_EACH_OF_BLOCK(i, turn.number > MOE_SLOTS ? links.count : 0)
    room = room && weft_wait(weft_thread(), channel_of(site, turn, links.first + i));
  return (!links.count || weft_block_all(room)) && await_releases(site, turn.track, turn.number - MOE_SLOTS);
}

/* Tells the domain that the slots of `count` wards are ready, after all that the block has written. */
WEFT_INLINE void tell_domain(const moe_site *site, moe_turn turn, int first_ward, int count) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, count * site->members) {
    int rank = rank_of_ward(site, first_ward + (int)i / site->members);
    uint64_t *flag = ready_flag(site, site->member_windows[i % site->members], turn, rank);
    weft_tell(site->watch, flag, ready_word(turn), false, true);
  }
}

/* The same over `links`, after the puts of all the block's threads. A signal carries nothing, so the note is put too.
 */
WEFT_INLINE void tell_links(const moe_site *site, moe_turn turn, moe_links links) {
  uint64_t *word = ready_flag(site, site->network, turn, site->rank);
  if (weft_thread_index() == 0) *word = ready_word(turn);
  weft_block_sync();
  size_t at = (char *)word - site->network;
  FOR_EACH_OF_BLOCK(i, links.count)
    weft_put_signal(weft_thread(), channel_of(site, turn, links.first + i), at, at, sizeof *word);
}

WEFT_INLINE bool same_call(const moe_site *site, moe_turn turn, uint64_t word, int peer) {
  return (uint32_t)word == turn.note || fail(site, MOE_OTHER_CALL, peer, turn.note, (uint32_t)word, 0);
}

/* For one thread: waits for the flag that `host` raises in the name of `rank`. */
WEFT_INLINE bool await_ready(const moe_site *site, moe_turn turn, int rank, int host, weft_wait_kind kind) {
  const uint64_t *flag = ready_flag(site, site->window, turn, rank);
  uint64_t seen = weft_load_acquire(flag), wanted = (uint32_t)turn.number;
  if (seen >> 32 == wanted) return same_call(site, turn, seen, host);
  return weft_wait_on(seen, site->watch, flag, wanted, host == rank ? kind : WEFT_WAIT_RELAYED, host, true) &&
         same_call(site, turn, weft_load_relaxed(flag), host);
}

WEFT_INLINE bool await_links(const moe_site *site, moe_turn turn, moe_links links) {
  bool ready = true;
  FOR_EACH_OF_BLOCK(i, links.count) {
    const weft_channel *channel = channel_of(site, turn, links.first + i);
    ready = ready && weft_wait(weft_thread(), channel) &&
            same_call(site, turn, *ready_flag(site, site->network, turn, channel->peer), channel->peer);
  }
  return weft_block_all(ready);
}

/* These two come after all that the block has read. */
WEFT_INLINE void release_domain(const moe_site *site, moe_turn turn) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, site->members)
    weft_tell(site->watch, flag_of(site, site->member_windows[i], turn.track, MOE_SLOTS, site->rank), turn.number,
              false, true);
}

WEFT_INLINE void release_links(const moe_site *site, moe_turn turn, moe_links links) {
  weft_block_sync();
  FOR_EACH_OF_BLOCK(i, links.count) weft_signal(weft_thread(), channel_of(site, turn, links.first + i));
}

WEFT_INLINE bool still_sound(const moe_site *site) {
  weft_watch *watch = site->watch;
  bool sound = true;
  if (weft_thread_index() == 0) {
    uint64_t stop = weft_load_relaxed(&watch->stop);
    sound = weft_sound(watch, weft_heed_host(watch, stop, weft_epoch_read(&site->state->epoch)));
  }
  return weft_block_all(sound);
}

/* Begins a kernel. Those that follow a failure stay out of the journal, which thus keeps the calls that led to it. */
WEFT_INLINE bool enter(const moe_task *a) {
  if (!still_sound(&a->site)) return false;
  if (weft_thread_index() == 0) weft_journal_begin(&a->site.journal, moe_call_word(a), moe_batch_word(a));
  return true;
}

/* The first block to fail spoils the outputs, once the others have left. Peers may be writing a round of rows that
 * were lent, and get time to end it; later calls lend none. */
WEFT_OUTLINE void leave_and_spoil(const moe_task *a) {
  moe_state *state = a->site.state;
  bool first_failure;
  if (!weft_elect_filler(&state->cleaner, &state->epoch, weft_leave_fenced(&state->epoch), &first_failure)) return;
  uint64_t start = weft_ticks(), grace = (uint64_t)WEFT_GRACE_MS * a->site.watch->ticks_per_ms;
  while (weft_thread_index() == 0 && first_failure && a->lends_output && weft_ticks() - start < grace) weft_nap();
  weft_block_sync();
  WEFT_ROLLED
  for (int i = 0; i < MOE_OUTPUTS; i++) weft_fill((char *)a->outputs[i].data, a->outputs[i].bytes, ~(uint64_t)0);
}

/* Ends a kernel. A block that has written outputs has since made a release fence, in its first thread. A peer that has
 * failed may have overwritten rows that it lent, but it stops this rank before that. */
WEFT_INLINE void leave(const moe_task *a, bool done) {
  if (!done || !still_sound(&a->site)) leave_and_spoil(a);
  else if (weft_thread_index() == 0) weft_epoch_advance(&a->site.state->epoch);
}
