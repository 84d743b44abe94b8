/* A group of messages. In each step a block's movers copy one piece, into a slot or out of one. Meanwhile its herald,
 * one thread, tells the peer of the piece before, and its steward chooses the one after. */
#include <weft/collectives/steps.h>

#include "algorithms/collectives/kernels/messages_scheduler.h"

enum { STEPS = 4 }; /* whose pieces are kept: the one before, this one and the next, rounded up */

WEFT_INLINE bool move(weft_group group, weft_watch *watch, const piece *p) {
  weft_operands to = weft_buffer(p->to), from = weft_buffer(p->from);
  uint32_t flag = weft_packet_flag(p->number);
  if (!p->packets) return weft_copy(group, to, from, p->bytes, NULL);
  if (p->way == SENDING) return weft_copy(group, weft_as_packets(to, flag, p->peer), from, p->bytes, watch);
  return weft_copy(group, to, weft_as_packets(from, flag, p->peer), p->bytes, watch);
}

WEFT_OUTLINE void scrub(char *from, const char *end) {
  weft_pair zero = {0, 0};
  WEFT_ROLLED
  for (; from < end; from += sizeof zero) weft_store_pair_if(true, (weft_pair *)from, zero);
}

/* A slot that has been filled goes to the peer, and one that has been emptied is credited. Each by one request. */
WEFT_INLINE void finish_far(shift s, const queue *q, const piece *p) {
  const weft_channel *channel = &s.args->far_ends[q->ring].channel;
  bool sent = p->way == SENDING;
  weft_port_request(weft_thread(), channel, sent * WEFT_REQUEST_PUT | WEFT_REQUEST_SIGNAL,
                    q->there + slot_offset(s.args->far, p->number), (char *)slot_here(s, q, p->number) - channel->local,
                    sent ? sizeof(slot_head) + p->bytes : 0, 0);
}

/* Tells the peer that a piece has moved. Returns whether that took a fence. */
WEFT_INLINE bool finish(shift s, const piece *p) {
  const queue *q = &s.plan[p->queue].queue;
  ring_shape shape = s.args->near;
  if (is_far(s, q)) return finish_far(s, q, p), true;
  if (p->way == COPYING || (p->way == SENDING && p->packets)) return false;
  slot_head *there = slot_there(s, q, p->number);
  uint32_t slots = 1U << shape.slot_bits;
  bool stale = p->way == RECEIVING && (p->number + slots) % PIECES_BETWEEN_SCRUBS < slots;
  if (WEFT_RARELY(stale)) {
    char *slot = (char *)slot_here(s, q, p->number);
    scrub(slot + sizeof(slot_head) + shape.raw_bytes, slot + shape.slot_bytes);
  }
  uint64_t *word = p->way == SENDING ? &there->header : &there->credit;
  if (p->packets && !stale) return weft_store_relaxed(word, p->header), false;
  weft_tell(s.args->watch, word, p->header, false, true);
  return true;
}

/* Another block may yet fail, so what this one has received must not come after the fill. */
WEFT_INLINE void leave_group(const group_launch *a, bool unfenced) {
  if (unfenced && weft_grid_blocks() > 1) weft_fence_release();
  weft_epoch_advance(&a->head->epoch);
}

/* By a thread that would otherwise only wait for the block's first piece to be chosen. */
WEFT_INLINE void note_group(const group_launch *a, uint32_t thread) {
  if (weft_thread_index() != thread || weft_block_index() != 0) return;
  uint64_t stop = weft_load_cached(&a->watch->stop), epoch = weft_epoch_read(&a->head->epoch);
  if (!stop) weft_journal_note(a->journal, (uint32_t)epoch, a->call[0], a->call[1]);
}

/* One block fills every receive buffer, once the others have left. */
WEFT_INLINE void leave_failed(messages_head *head, const plan_entry *plan, uint32_t queues) {
  if (!weft_elect_filler(&head->cleaner, &head->epoch, weft_leave_fenced(&head->epoch), NULL)) return;
  WEFT_ROLLED
  for (uint32_t k = 0; k < queues; k++) {
    WEFT_ROLLED
    for (uint32_t i = plan[k].queue.first; i < plan[k].queue.end && plan[k].queue.way != SENDING; i++)
      weft_fill(plan[i].parcel.buffer, plan[i].parcel.bytes, UINT64_MAX);
  }
}

/* All warps meet after each step. The last is one in which nothing has moved and nothing is left to. */
WEFT_INLINE bool run_movers(weft_watch *watch, weft_group block, weft_group movers, const piece *pieces) {
  WEFT_ROLLED
  for (uint32_t step = 0, moving = false;; step++) {
    bool ok = moving ? move(movers, watch, &pieces[step % STEPS])
                     : block.index != 0 || weft_sound(watch, weft_load_relaxed(&watch->stop));
    if (!weft_all(block, ok)) return false;
    bool more = pieces[(step + 1) % STEPS].way != RESTING;
    if (!moving && !more) return true;
    moving = more;
  }
}

WEFT_INLINE bool take_seats(shift s) {
  weft_group warp = weft_warp();
  weft_watch *watch = s.args->watch;
  uint64_t stop = weft_load_cached(&watch->stop), epoch = weft_epoch_read(&s.args->head->epoch);
  WEFT_ROLLED
  for (uint32_t i = warp.index; i < s.count; i += warp.size) {
    seat at = find_seat(s, weft_block_index() + i * weft_grid_blocks());
    sit_down(s, &at);
    s.seats[i] = at;
  }
  return weft_all(warp, warp.index != 0 || weft_sound(watch, weft_heed_host(watch, stop, epoch + 1)));
}

/* A fence takes as long as a choice, so the herald has a warp of its own if the block can spare one. */
WEFT_INLINE bool run_staff(shift s, weft_group block, bool herald, piece *pieces) {
  bool steward = weft_is_steward(), ok = !steward || take_seats(s), moving = false, moved = false, unfenced = false;
  WEFT_ROLLED
  for (uint32_t step = 0, last = 0; !step || moving || moved; step++) {
    const piece *before = &pieces[(step - 1) % STEPS];
    piece *next = &pieces[(step + 1) % STEPS];
    if (herald && moved) unfenced = !finish(s, before) && (unfenced || before->way != SENDING);
    if (steward) ok = ok && choose(s, &last, !moving, next);
    if (!weft_all(block, ok)) return false;
    moved = moving;
    moving = next->way != RESTING;
  }
  if (herald) leave_group(s.args, unfenced);
  return true;
}

WEFT_INLINE void run_group(const group_launch *a, const plan_entry *plan, seat *seats) {
  WEFT_SHARED piece pieces[STEPS];
  uint32_t blocks = weft_grid_blocks();
  weft_group block = weft_warps(0, weft_block_threads() / weft_warp_size(), 1);
  shift s = {a, plan, seats, a->seats == blocks ? 1 : (a->seats - weft_block_index() + blocks - 1) / blocks, true};
  weft_await_predecessor();
  if (a->early) weft_release_successor();
  note_group(a, 0);
  weft_group movers = weft_block_movers();
  if (movers.size > weft_warp_size()) movers.size -= weft_warp_size();
  bool ok = weft_is_member(movers) ? run_movers(a->watch, block, movers, pieces)
                                   : run_staff(s, block, movers.index == movers.size, pieces);
  if (WEFT_RARELY(!ok)) leave_failed(a->head, plan, a->queues);
}

/* A block with a single piece has nothing to choose and nothing to overlap, and simply waits for it. */
WEFT_INLINE void run_brief_group(const group_launch *a, const plan_entry *plan) {
  WEFT_SHARED piece only;
  weft_group block = weft_block();
  shift s = {a, plan, NULL, 1, false};
  seat at = find_seat(s, weft_block_index());
  weft_await_predecessor();
  if (a->early) weft_release_successor();

  bool ok = true;
  if (block.index == 0) {
    uint64_t stop = weft_load_cached(&a->watch->stop), epoch = weft_epoch_read(&a->head->epoch);
    sit_down(s, &at);
    ok = weft_sound(a->watch, weft_heed_host(a->watch, stop, epoch + 1)) && await_piece(s, at, &only);
  } else {
    note_group(a, block.size - 1);
  }
  ok = weft_all(block, ok) && weft_all(block, move(block, a->watch, &only));
  if (WEFT_RARELY(!ok)) leave_failed(a->head, plan, a->queues);
  else if (block.index == 0) leave_group(a, !finish(s, &only) && only.way != SENDING);
}

WEFT_BOUNDED_KERNEL(weft_brief_short_group, GROUP_THREADS, short_launch, a) { run_brief_group(&a.group, a.plan); }
WEFT_BOUNDED_KERNEL(weft_brief_group, GROUP_THREADS, usual_launch, a) { run_brief_group(&a.group, a.plan); }

WEFT_BOUNDED_KERNEL(weft_usual_group, GROUP_THREADS, usual_launch, a) {
  WEFT_SHARED seat seats[USUAL_PLAN / 2]; /* a plan has at least two entries for each queue */
  run_group(&a.group, a.plan, seats);
}

WEFT_BOUNDED_KERNEL(weft_long_group, GROUP_THREADS, group_launch, a) {
  WEFT_SHARED seat seats[MOST_SEATS];
  run_group(&a, (const plan_entry *)(a.head + 1), seats);
}

WEFT_KERNEL(weft_load_group, plan_load, a) {
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(); i < a.count; i += weft_block_threads()) a.to[i] = a.plan[i];
}
