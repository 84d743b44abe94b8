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
      flag;     /* of this turn's packets: the epoch's low bits under a one; 0 in a thread that found the comm failed */
  bool guessed; /* see weft_turn_enter_direct */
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

WEFT_INLINE uint64_t weft_place_id(uint64_t place) { return place % (1U << WEFT_WINDOW_ID_BITS); }
WEFT_INLINE bool weft_is_registered(uint64_t place) { return place & WEFT_REGISTERED; }

WEFT_INLINE const weft_span *weft_span_entry(const weft_task *a, int peer, uint64_t place) {
  return &a->windows[weft_span_row(place) * a->ranks + peer];
}

/* A descriptor goes to every rank, this one too. Each lane of a warp has one word for one rank, so that the warp posts
 * or polls all of them with one instruction. The statement that follows sees `peer` and `word`. */
enum { WEFT_COUNT_WORD, WEFT_FORM_WORD, WEFT_IN_WORD, WEFT_OUT_WORD, WEFT_DESCRIPTOR_WORDS };

#define WEFT_FOR_EACH_WORD(ranks)                                                                             \
  WEFT_ROLLED                                                                                                 \
  for (int first_ = 0, peer, word; first_ < WEFT_DESCRIPTOR_WORDS * (ranks); first_ += (int)weft_warp_size()) \
    if (peer = (int)((first_ + weft_warp().index) / WEFT_DESCRIPTOR_WORDS),                                   \
        word = (int)((first_ + weft_warp().index) % WEFT_DESCRIPTOR_WORDS), peer < (ranks))

WEFT_INLINE uint64_t weft_own_word(const weft_task *a, int word) { return ((const weft_alias64 *)&a->call)[word]; }

/* A registration is done once this rank's own span bears its id. That may come about while the kernel runs, so one
 * thread decides by the `own_id` that it has seen, and this rank's other blocks hear it as the peers do. */
WEFT_INLINE void weft_turn_post(weft_turn t, int last_word, uint64_t own_id) {
  const weft_task *a = t.task;
  bool pending = false;
  if (weft_is_registered(a->call.in)) {
    weft_acquire_again(&weft_span_entry(a, a->rank, a->call.in)->window);
    pending = !weft_all(weft_warp(), weft_warp().index || own_id == weft_place_id(a->call.in));
  }
  weft_fence_earlier_kernels(); /* the descriptor invites peers to read what those left in the input */
  WEFT_FOR_EACH_WORD(t.ranks) {
    weft_packet16 *to = (weft_packet16 *)weft_turn_mailbox(t, t.scratch[peer], a->rank)->descriptor + word;
    uint64_t value = pending && word == WEFT_IN_WORD ? (uint64_t)WEFT_OUT_OF_REACH : weft_own_word(a, word);
    weft_store_pair_if(t.flag && word <= last_word, to, weft_pack16(value, t.flag));
  }
  if (weft_warp().index == 0 && t.flag) weft_journal_note(a->journal, t.flag, a->call.count, a->call.form);
}

/* Whether a word of `peer`'s descriptor comes soon, and equals this rank's. */
WEFT_INLINE bool weft_turn_hear_alike(weft_turn t, int peer, int word) {
  const weft_packet16 *from = (const weft_packet16 *)weft_turn_mailbox(t, t.task->head, peer)->descriptor + word;
  uint64_t own = weft_own_word(t.task, word);
  WEFT_ROLLED
  for (int spins = 0; spins < WEFT_SPINS; spins++) {
    weft_packet16 packet = weft_load_pair_if(true, from);
    if (!weft_packet16_strays(packet, t.flag)) return weft_unpack16(packet) == own;
    weft_pause();
  }
  return false;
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

WEFT_OUTLINE bool weft_turn_hear_slowly(const weft_task *a, uint32_t flag, int peer) {
  weft_turn t = {a, a->ranks, false, true, NULL, NULL, NULL, flag, false};
  weft_descriptor theirs;
  return weft_turn_hear(t, peer, &theirs);
}

/* The steward checks every peer's call. If the movers wait for data that a mismatched peer will never send, this
 * is what stops them. */
WEFT_INLINE bool weft_turn_agree(weft_turn t) {
  bool agreed = t.flag;
  WEFT_FOR_EACH_WORD(t.ranks) {
    if (agreed && word <= WEFT_FORM_WORD && peer != t.task->rank && WEFT_RARELY(!weft_turn_hear_alike(t, peer, word)))
      agreed = weft_turn_hear_slowly(t.task, t.flag, peer);
  }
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

WEFT_INLINE char *const *weft_list_scratch(const weft_task *a, int ranks) {
  WEFT_SHARED char *scratch[WEFT_MAX_DOMAIN];
  WEFT_ROLLED
  for (int r = (int)weft_thread_index(); r < ranks; r += (int)weft_block_threads()) scratch[r] = a->scratch[r];
  weft_block_sync();
  return scratch;
}

/* The first half of entering: it lists every rank's scratch, and waits for the kernel before. Loads that are made
 * between the halves travel beside those of the second. */
WEFT_INLINE char *const *weft_turn_await(const weft_task *a, int ranks) {
  char *const *scratch = weft_list_scratch(a, ranks);
  weft_await_predecessor();
  return scratch;
}

/* The turn that is next, before anything is posted. */
WEFT_INLINE weft_turn weft_turn_read(const weft_task *a, char *const *scratch, int ranks, bool unrolled, bool common) {
  uint32_t epoch = (uint32_t)weft_epoch_read(&a->head->epoch), stop = (uint32_t)weft_load_cached(&a->watch->stop);
  weft_turn t = {a, ranks, unrolled, common, scratch, NULL, NULL, stop ? 0 : weft_packet_flag(epoch), false};
  return t;
}

/* Turns alternate between two packet areas and two sets of mailboxes. Two are enough, because no turn ends without
 * every peer's descriptor, which shows that the peer has finished the turn before. */
WEFT_INLINE weft_turn weft_turn_begin(const weft_task *a, char *const *scratch, int ranks, bool unrolled, bool common) {
  WEFT_SHARED uint64_t factors[WEFT_MAX_DOMAIN];
  bool posts = weft_block_index() == 0 && weft_is_steward(), looks = posts && weft_is_registered(a->call.in);
  uint64_t own_id = looks ? weft_load_relaxed(&weft_span_entry(a, a->rank, a->call.in)->window) : 0;
  weft_turn t = weft_turn_read(a, scratch, ranks, unrolled, common);
  if (posts) weft_turn_post(t, WEFT_OUT_WORD, own_id);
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
    weft_acquire_again(weft_turn_mailbox(t, t.task->head, peer)->descriptor); /* the peer's last turn came before it */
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
