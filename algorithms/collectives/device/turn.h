/* A turn is one launch's prologue and epilogue on a coll: its epoch and its handshake. Every algorithm enters and
 * leaves in this way, which is why any may follow any other:
 *
 *   WEFT_KERNEL(mine, weft_task, task) {
 *     weft_turn turn = weft_turn_enter(&task);
 *     bool ok = ...;                             // steps of <weft/collectives/steps.h> and the data path
 *     weft_turn_leave(turn, ok);
 *   }
 *
 * During its turn a kernel has a packet area on every rank, and the barrier slot of each of its blocks. It has the
 * staging area after weft_turn_take_staging. */
#pragma once

#include <weft/collectives/turn_failure.h>
#include <weft/device/barrier.h>

typedef struct weft_turn {
  const weft_task *task;
  int ranks;
  bool unrolled;           /* the kernel is made for that number, so it is a constant */
  bool common;             /* the kernel is made for copies and the common sums */
  char *const *scratch;    /* every rank's, listed in shared memory */
  const uint64_t *factors; /* of a pre-multiplied sum, likewise; or NULL */
  const weft_part *parts;  /* of an uneven call, or NULL */
  uint32_t
      flag; /* of this turn's packets: the epoch's low bits under a one; 0 in a thread that found the comm failed */
} weft_turn;

/* The offset of this turn's packet area. */
WEFT_INLINE size_t weft_turn_packets(weft_turn t) { return t.task->packets + t.flag % 2 * t.task->packet_area_bytes; }

/* A block's last warp is its steward, or control warp. It deals with descriptors and barriers while the others, the
 * movers or worker warps, deal with data, so that neither's latency is added to the other's. */
WEFT_INLINE uint32_t weft_movers(void) { return weft_block_threads() - weft_warp_size(); }

/* Whether this thread is in the block's control warp. */
WEFT_INLINE bool weft_is_steward(void) { return weft_thread_index() >= weft_movers(); }

WEFT_INLINE weft_mailbox *weft_turn_mailbox(weft_turn t, void *head, int sender) {
  return &((weft_scratch_head *)head)->mailboxes[t.flag % 2][sender];
}

WEFT_INLINE void weft_turn_post(weft_turn t) {
  const weft_task *a = t.task;
  weft_group warp = weft_warp();
  if (!t.flag) return;
  weft_fence_earlier_kernels(); /* the descriptor invites peers to read what those left in the input */
  WEFT_ROLLED
  for (int peer = (int)warp.index; peer < t.ranks; peer += (int)warp.size) {
    if (peer == a->rank) continue;
    weft_packet16 *to = (weft_packet16 *)weft_turn_mailbox(t, t.scratch[peer], a->rank)->descriptor;
    weft_packet16_write(&to[0], a->call.count, t.flag);
    weft_packet16_write(&to[1], a->call.form, t.flag);
    weft_packet16_write(&to[2], a->call.in, t.flag);
    weft_packet16_write(&to[3], a->call.out, t.flag);
  }
  if (warp.index == 0) weft_journal_note(a->journal, t.flag, a->call.count, a->call.form);
}

/* Fails the comm unless `peer`, as the comm numbers it, has described the same call. */
WEFT_INLINE bool weft_same_call(const weft_task *a, const int *peer, uint64_t count, uint64_t form) {
  if (count == a->call.count && form == a->call.form) return true;
  weft_fail(a->watch, WEFT_FAULT_MISMATCH, *peer, a->call.count, a->call.form, count, form);
  return false;
}

/* One thread waits for `peer`'s descriptor, and checks it. */
WEFT_INLINE bool weft_turn_hear(weft_turn t, int peer, weft_descriptor *theirs) {
  enum { WORDS = sizeof *theirs / sizeof(uint64_t) };
  const weft_task *a = t.task;
  const uint64_t *from = weft_turn_mailbox(t, a->head, peer)->descriptor;
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    weft_packet16 packets[WORDS];
    bool arrived = true;
    WEFT_UNROLL
    for (int i = 0; i < WORDS; i++) packets[i] = weft_load_pair_if(true, (const weft_packet16 *)from + i);
    WEFT_UNROLL
    for (int i = 0; i < WORDS; i++) arrived &= !weft_packet16_strays(packets[i], t.flag);
    weft_descriptor heard = {weft_unpack16(packets[0]), weft_unpack16(packets[1]), weft_unpack16(packets[2]),
                             weft_unpack16(packets[3])};
    *theirs = heard;
    if (arrived) return weft_same_call(a, &a->head->members[peer], heard.count, heard.form);
    if (spins < WEFT_SPINS) weft_pause();
    else if (!weft_wait_slowly(a->watch, from + spins % (2 * WORDS), t.flag, WEFT_WAIT_CALL, a->head->members[peer]))
      return false;
  }
}

/* Lets the next kernel start early. That waits until every peer has begun this call: a kernel that holds SMs behind one
 * that waits could keep a peer from ever getting here. */
WEFT_INLINE void weft_turn_release_successor(weft_turn t) {
  if (t.task->early) weft_release_successor();
}

/* The steward checks every peer's call. If the movers wait for data that a mismatched peer will never send, this
 * is what stops them. */
WEFT_INLINE bool weft_turn_agree(weft_turn t) {
  weft_group warp = weft_warp();
  weft_descriptor theirs;
  bool agreed = t.flag;
  WEFT_ROLLED
  for (int peer = (int)warp.index; peer < t.ranks && agreed; peer += (int)warp.size)
    if (peer != t.task->rank) agreed = weft_turn_hear(t, peer, &theirs);
  return agreed;
}

/* The same, by the whole steward, which then releases the next kernel. */
WEFT_INLINE bool weft_turn_agree_and_release(weft_turn t) {
  bool agreed = weft_turn_agree(t);
  weft_sync(weft_warp());
  weft_turn_release_successor(t);
  return agreed;
}

/* This rank's factor, as weft_weights have it. */
WEFT_OUTLINE uint64_t weft_own_factor(const char *at, uint64_t given, weft_type type) {
  weft_pair element = {at ? weft_load_part(at, (uint32_t)weft_type_bytes(type)).low : given, 0};
  return weft_fits_f32(type) ? (uint32_t)weft_convert4(element, WEFT_F32, type).low : element.low;
}

/* Each rank has a factor of its own, and whoever reduces needs them all. */
WEFT_INLINE bool weft_turn_share_factors(weft_turn t, uint64_t *factors) {
  const weft_task *a = t.task;
  bool ok = t.flag;
  if (weft_is_steward() && ok) {
    weft_group warp = weft_warp();
    uint64_t own = weft_own_factor((const char *)a->factor_at, a->factor, a->how.type);
    WEFT_ROLLED
    for (int peer = (int)warp.index; peer < t.ranks && weft_block_index() == 0; peer += (int)warp.size)
      if (peer != a->rank)
        weft_packet16_write((weft_packet16 *)weft_turn_mailbox(t, t.scratch[peer], a->rank)->factor, own, t.flag);
    ok = weft_turn_agree(t);
    WEFT_ROLLED
    for (int peer = (int)warp.index; peer < t.ranks && ok; peer += (int)warp.size) {
      const weft_packet16 *from = (const weft_packet16 *)weft_turn_mailbox(t, a->head, peer)->factor;
      factors[peer] = own;
      ok = peer == a->rank || weft_packet16_read(a->watch, a->head->members[peer], from, t.flag, &factors[peer]);
    }
  }
  return weft_block_all(ok);
}

/* The first half of entering: it lists every rank's scratch, and waits for the kernel before. Loads that are made
 * between the halves travel beside those of the second. */
WEFT_INLINE char *const *weft_turn_await(const weft_task *a, int ranks) {
  WEFT_SHARED char *scratch[WEFT_MAX_DOMAIN];
  WEFT_ROLLED
  for (int r = (int)weft_thread_index(); r < ranks; r += (int)weft_block_threads()) scratch[r] = a->scratch[r];
  weft_block_sync();

  weft_await_predecessor();
  return scratch;
}

/* Turns alternate between two packet areas and two sets of mailboxes. Two are enough, because no turn ends without
 * every peer's descriptor, which shows that the peer has finished the turn before. */
WEFT_INLINE weft_turn weft_turn_begin(const weft_task *a, char *const *scratch, int ranks, bool unrolled, bool common) {
  WEFT_SHARED uint64_t factors[WEFT_MAX_DOMAIN];
  uint32_t epoch = (uint32_t)weft_epoch_read(&a->head->epoch), stop = (uint32_t)weft_load_cached(&a->watch->stop);
  weft_turn t = {a, ranks, unrolled, common, scratch, NULL, NULL, stop ? 0 : weft_packet_flag(epoch)};
  if (weft_block_index() == 0 && weft_is_steward()) weft_turn_post(t);
  /* Were a turn returned on each side of a branch, the compiler would merge them whole and lose the constants. */
  bool weighs = !common && a->premultiplied;
  if (weighs && !weft_turn_share_factors(t, factors)) t.flag = 0;
  t.factors = weighs ? factors : NULL;
  return t;
}

/* weft_turn_enter for a kernel that is made for a constant number of `ranks`, if `unrolled`, or for `common` work. */
WEFT_INLINE weft_turn weft_turn_enter_as(const weft_task *a, int ranks, bool unrolled, bool common) {
  return weft_turn_begin(a, weft_turn_await(a, ranks), ranks, unrolled, common);
}

/* The whole grid calls this first. */
WEFT_INLINE weft_turn weft_turn_enter(const weft_task *task) {
  return weft_turn_enter_as(task, task->ranks, false, false);
}

/* weft_turn_enter for the kernel of an uneven call. The turn's `parts` then has each rank's. */
WEFT_INLINE weft_turn weft_turn_enter_uneven(const weft_uneven_task *uneven, bool common) {
  weft_turn t = weft_turn_enter_as(&uneven->task, uneven->task.ranks, false, common);
  t.parts = uneven->parts;
  return t;
}

/* Makes the next turn wait for every peer to have left this one, before it writes to the staging area. */
WEFT_INLINE void weft_turn_mark_staging(weft_turn t) {
  if (weft_block_index() == 0 && weft_thread_index() == 0)
    weft_store_relaxed(&t.task->head->staging_taken, weft_epoch_end(weft_epoch_read(&t.task->head->epoch)));
}

/* The whole block waits until every peer has begun the same call. It may then use the staging area of every rank,
 * and peers' buffers. Returns false, in the whole block, if the comm has failed. */
WEFT_INLINE bool weft_turn_take_staging(weft_turn t) {
  weft_turn_mark_staging(t);
  bool ok = !weft_is_steward() || weft_turn_agree_and_release(t);
  WEFT_ROLLED
  for (int peer = (int)weft_warp().index; peer < t.ranks && weft_is_steward(); peer += (int)weft_warp_size())
    weft_load_acquire(weft_turn_mailbox(t, t.task->head, peer)->descriptor); /* the peer's last turn came before it */
  return weft_block_all(ok);
}

/* weft_turn_leave, for a block that has heard every peer's descriptor. */
WEFT_INLINE void weft_turn_leave_agreed(weft_turn t, bool ok) {
  const weft_task *a = t.task;
  ok = weft_block_all(ok && t.flag);
  if (WEFT_RARELY(!ok || (t.flag + 2) % WEFT_SCRUB_PERIOD < 2))
    weft_leave_and_clean(a, t.parts, t.scratch, ok ? (char *)a->head + weft_turn_packets(t) : NULL);
  else if (weft_thread_index() == 0) weft_fence_for_sanitizer(), weft_epoch_advance(&a->head->epoch);
}

/* The whole grid calls this last. `ok` is false in a thread whose step has returned false. The steward must get here
 * without waiting for a peer's data, unless the block has taken the staging area: it is what finds a mismatch. */
WEFT_INLINE void weft_turn_leave(weft_turn t, bool ok) {
  weft_turn_leave_agreed(t, (!weft_is_steward() || weft_turn_agree_and_release(t)) && ok);
}
