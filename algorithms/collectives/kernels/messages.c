/* A group of messages, as a pipeline of three stages. In each step of a block
 *
 *   the scheduler, its last warp, chooses the next piece;
 *   the workers copy this piece, into a slot or out of one;
 *   the signaller, one thread, tells the peer of the previous piece.
 *
 * The whole block synchronises after each step, and ends when no stage has a piece. */
#include <weft/collectives/steps.h>

#include "algorithms/collectives/kernels/messages_scheduler.h"

enum { KEPT_PIECES = 4 }; /* one for each stage, rounded up */

/* By a thread that would otherwise only wait for the block's first piece to be chosen. */
WEFT_INLINE void note_in_journal(const group_launch *a, uint32_t thread) {
  if (weft_thread_index() != thread || weft_block_index() != 0) return;
  uint64_t stop = weft_load_cached(&a->watch->stop), epoch = weft_epoch_read(&a->head->epoch);
  if (!stop) weft_journal_note(a->journal, (uint32_t)epoch, a->call[0], a->call[1]);
}

/* Signals the piece, and keeps track of whether the block has written to a receive buffer since its last fence. */
WEFT_INLINE void finish_piece(block_state s, const piece *p, bool *has_unfenced_output) {
  if (signal_peer(s, p) == AFTER_FENCE) *has_unfenced_output = false;
  else if (p->direction != SENDING) *has_unfenced_output = true;
}

/* Another block may yet fail and poison the receive buffers. This block's writes must not come after that. */
WEFT_INLINE void leave_group(const group_launch *a, bool has_unfenced_output) {
  if (has_unfenced_output && weft_grid_blocks() > 1) weft_fence_release();
  weft_epoch_advance(&a->head->epoch);
}

/* What a rank sends to itself in place may be the only copy, and the group would not have changed it. */
WEFT_INLINE void poison_receive(const message_entry *message) {
  bool fnuz = tag_in(message->envelope) == WEFT_TYPE_TAGS + WEFT_E4M3_FNUZ ||
              tag_in(message->envelope) == WEFT_TYPE_TAGS + WEFT_E5M2_FNUZ;
  if (message->buffer != message->source)
    weft_fill(message->buffer, length_in(message->envelope), fnuz ? 0x8080808080808080 : UINT64_MAX);
}

WEFT_INLINE void leave_and_poison(messages_head *head, const work_entry *work, uint32_t queues) {
  if (!weft_elect_filler(&head->cleaner, &head->epoch, weft_leave_fenced(&head->epoch), NULL)) return;
  WEFT_ROLLED
  for (uint32_t k = 0; k < queues; k++) {
    const queue *q = &work[k].queue;
    WEFT_ROLLED
    for (uint32_t i = q->first; i < q->end && q->direction != SENDING; i++) poison_receive(&work[i].message);
  }
}

/* A step in which the workers have nothing to copy is their time to look for a failure. */
WEFT_INLINE bool run_workers(weft_watch *watch, weft_group block, weft_group workers, const piece *pieces) {
  WEFT_ROLLED
  for (uint32_t step = 0, has_piece = false;; step++) {
    bool ok = has_piece ? copy_piece(workers, watch, &pieces[step % KEPT_PIECES])
                        : block.index != 0 || weft_healthy(watch, weft_load_relaxed(&watch->stop));
    if (!weft_all(block, ok)) return false;
    bool has_next = pieces[(step + 1) % KEPT_PIECES].direction != IDLE;
    if (!has_piece && !has_next) return true;
    has_piece = has_next;
  }
}

WEFT_INLINE bool start_cursors(block_state s) {
  weft_group warp = weft_warp();
  weft_watch *watch = s.args->watch;
  uint64_t stop = weft_load_cached(&watch->stop), epoch = weft_epoch_read(&s.args->head->epoch);
  WEFT_ROLLED
  for (uint32_t i = warp.index; i < s.cursor_count; i += warp.size) {
    cursor c = find_cursor(s, weft_block_index() + i * weft_grid_blocks());
    start_cursor(s, &c);
    s.cursors[i] = c;
  }
  return weft_all(warp, warp.index != 0 || weft_healthy(watch, weft_poll_host_abort(watch, stop, epoch + 1)));
}

/* The scheduler waits for a peer only while the workers have no piece, or that piece's signal would wait too. */
WEFT_INLINE bool run_control_warps(block_state s, weft_group block, bool is_signaller, piece *pieces) {
  bool is_scheduler = weft_is_steward(), ok = !is_scheduler || start_cursors(s);
  bool has_previous = false, has_piece = false, has_unfenced_output = false;
  WEFT_ROLLED
  for (uint32_t step = 0, last_cursor = 0; step == 0 || has_piece || has_previous; step++) {
    piece *previous = &pieces[(step - 1) % KEPT_PIECES], *next = &pieces[(step + 1) % KEPT_PIECES];
    if (is_signaller && has_previous) finish_piece(s, previous, &has_unfenced_output);
    if (is_scheduler && ok) ok = choose_piece(s, &last_cursor, /*may_wait*/ !has_piece, next);
    if (!weft_all(block, ok)) return false;
    has_previous = has_piece;
    has_piece = next->direction != IDLE;
  }
  if (is_signaller) leave_group(s.args, has_unfenced_output);
  return true;
}

/* A fence takes as long as a choice, so the signaller has a warp of its own if the block can spare one. */
WEFT_INLINE weft_group worker_warps(void) {
  weft_group workers = weft_block_movers();
  if (workers.size > weft_warp_size()) workers.size -= weft_warp_size();
  return workers;
}

WEFT_INLINE uint32_t cursors_of_block(const group_launch *a) {
  uint32_t blocks = weft_grid_blocks();
  return a->cursors == blocks ? 1 : (a->cursors - weft_block_index() + blocks - 1) / blocks;
}

WEFT_INLINE void run_group(const group_launch *a, const work_entry *work, cursor *cursors) {
  WEFT_SHARED piece pieces[KEPT_PIECES];
  weft_group block = weft_warps(0, weft_block_threads() / weft_warp_size(), 1);
  block_state s = {a, work, cursors, cursors_of_block(a), /*has_network*/ true};
  weft_await_predecessor();
  if (a->early) weft_release_successor();
  note_in_journal(a, 0);
  weft_group workers = worker_warps();
  bool ok = weft_is_member(workers)
                ? run_workers(a->watch, block, workers, pieces)
                : run_control_warps(s, block, /*is_signaller*/ workers.index == workers.size, pieces);
  if (WEFT_RARELY(!ok)) leave_and_poison(a->head, work, a->queues);
}

/* With one piece for each block there is nothing to choose or to overlap: wait, copy, signal. */
WEFT_INLINE void run_brief_group(const group_launch *a, const work_entry *work) {
  WEFT_SHARED piece only;
  weft_group block = weft_block();
  block_state s = {a, work, NULL, 1, /*has_network*/ false};
  cursor c = find_cursor(s, weft_block_index());
  weft_await_predecessor();
  if (a->early) weft_release_successor();

  bool ok = true;
  if (block.index == 0) {
    uint64_t stop = weft_load_cached(&a->watch->stop), epoch = weft_epoch_read(&a->head->epoch);
    start_cursor(s, &c);
    ok = weft_healthy(a->watch, weft_poll_host_abort(a->watch, stop, epoch + 1)) && await_piece(s, c, &only);
  } else {
    note_in_journal(a, block.size - 1);
  }
  ok = weft_all(block, ok) && weft_all(block, copy_piece(block, a->watch, &only));
  if (WEFT_RARELY(!ok)) {
    leave_and_poison(a->head, work, a->queues);
  } else if (block.index == 0) {
    bool has_unfenced_output = false;
    finish_piece(s, &only, &has_unfenced_output);
    leave_group(a, has_unfenced_output);
  }
}

WEFT_BOUNDED_KERNEL(weft_brief_short_group, GROUP_THREADS, short_launch, a) { run_brief_group(&a.group, a.work); }
WEFT_BOUNDED_KERNEL(weft_brief_group, GROUP_THREADS, usual_launch, a) { run_brief_group(&a.group, a.work); }

WEFT_BOUNDED_KERNEL(weft_usual_group, GROUP_THREADS, usual_launch, a) {
  WEFT_SHARED cursor cursors[USUAL_LIST / 2]; /* a list has at least two entries for each queue */
  run_group(&a.group, a.work, cursors);
}

WEFT_BOUNDED_KERNEL(weft_long_group, GROUP_THREADS, group_launch, a) {
  WEFT_SHARED cursor cursors[MOST_CURSORS];
  run_group(&a, (const work_entry *)(a.head + 1), cursors);
}

WEFT_KERNEL(weft_store_list, list_part, a) {
  WEFT_ROLLED
  for (uint32_t i = weft_thread_index(); i < a.count; i += weft_block_threads()) a.to[i] = a.work[i];
}
