/* The last step of each schedule, which brings a row's sums into a block's registers.
 *
 * As in the data path, the inlined half gives up on packets that are late. They are then waited for out of line, and
 * the row is begun again, so that no data need be kept across a call. */
#pragma once

#include <weft/collectives/epilogue_row.h>
#include <weft/collectives/epilogue_schedules.h>

/* A unit is two packets. Were each thread to load its own, every load would use half of each sector that it fetches.
 * So two neighbours load the first one's packets together, then the second one's, and swap. */
WEFT_INLINE uint32_t weft_held_packet(uint32_t unit, int half) {
  return weft_warp_size() > 1 ? 2 * unit - unit % 2 + 2 * half : 2 * unit + half;
}

WEFT_INLINE weft_pair weft_swap_packets(bool odd, uint64_t first, uint64_t second) {
  weft_pair unit = {first, second};
  if (weft_warp_size() == 1) return unit;
  uint64_t given = odd ? first : second;
  uint64_t got = weft_join(weft_lanes_swap(weft_warp_size(), (uint32_t)given, 1),
                           weft_lanes_swap(weft_warp_size(), (uint32_t)(given >> 32), 1));
  unit.low = odd ? got : first;
  unit.high = odd ? second : got;
  return unit;
}

/* The current row's packets in the inbox at `offset`. */
WEFT_INLINE const weft_packet16 *weft_row_packets(const weft_rows *rows, size_t offset) {
  return (const weft_packet16 *)((const char *)rows->turn.task->head + offset) + rows->at / 8;
}

/* Returns false, in the whole warp, if they are late. Once the comm has failed, it takes whatever is there. */
WEFT_INLINE bool weft_poll_row(const weft_rows *rows, const weft_packet16 *row, weft_pair *units) {
  weft_packet16 packets[WEFT_HELD][2];
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint32_t strays = 0;
    WEFT_FOR_EACH_HELD(rows, i) {
      WEFT_UNROLL
      for (int half = 0; half < 2; half++) {
        uint32_t packet = weft_held_packet(weft_held_unit(rows, i), half);
        bool within = rows->exact || packet < 2 * rows->units;
        packets[i][half] = weft_load_pair_if(within, row + packet);
        strays |= weft_packet16_strays(packets[i][half], within ? rows->turn.flag : 0);
      }
    }
    if (weft_all(weft_warp(), !strays || !rows->ok)) break;
    if (spins == WEFT_SPINS) return false;
    weft_pause();
  }
  WEFT_FOR_EACH_HELD(rows, i)
    units[i] = weft_swap_packets(rows->thread % 2, weft_unpack16(packets[i][0]), weft_unpack16(packets[i][1]));
  return true;
}

WEFT_INLINE void weft_load_input(const weft_rows *rows, weft_pair *units) {
  const weft_rows_task *a = rows->task;
  weft_rows_load_at(rows, a->task.in, (size_t)(rows->index - (uint32_t)a->first_row) * rows->units, units);
}

WEFT_INLINE bool weft_sum_two_ranks(const weft_rows *rows, weft_pair *units) {
  weft_pair own[WEFT_HELD];
  weft_load_input(rows, own);
  if (!weft_poll_row(rows, weft_row_packets(rows, weft_one_shot_inbox(rows->turn, 1, 0)), units)) return false;
  WEFT_FOR_EACH_HELD(rows, i) units[i] = weft_add_units(units[i], own[i], rows->type);
  return true;
}

WEFT_INLINE bool weft_sum_one_shot(const weft_rows *rows, weft_pair *units) {
  weft_turn t = rows->turn;
  weft_wide sums[WEFT_HELD][2], minus_zero = weft_widen(0x8000800080008000, rows->type); /* it adds nothing at all */
  WEFT_FOR_EACH_HELD(rows, i) sums[i][0] = sums[i][1] = minus_zero;
  WEFT_ROLLED
  for (int r = 0; r < t.ranks; r++) {
    if (r == t.task->rank) weft_load_input(rows, units);
    else if (!weft_poll_row(rows, weft_row_packets(rows, weft_one_shot_inbox(t, r, t.task->rank)), units)) return false;
    WEFT_FOR_EACH_HELD(rows, i) {
      sums[i][0] = weft_add_wide(sums[i][0], weft_widen(units[i].low, rows->type), false);
      sums[i][1] = weft_add_wide(sums[i][1], weft_widen(units[i].high, rows->type), false);
    }
  }
  WEFT_FOR_EACH_HELD(rows, i) {
    units[i].low = weft_narrow(sums[i][0], rows->type);
    units[i].high = weft_narrow(sums[i][1], rows->type);
  }
  return true;
}

WEFT_INLINE void weft_fetch_bulk_results(const weft_rows *rows, weft_pair *units) {
  weft_turn t = rows->turn;
  uint32_t slice = weft_share_of_block(t).slice;
  WEFT_FOR_EACH_HELD(rows, i) {
    bool within = weft_rows_has(rows, i);
    uint32_t at = within ? rows->at + 16 * weft_held_unit(rows, i) : 0;
    units[i] = weft_load_plain_if(within, t.scratch[at / slice] + weft_bulk_results(t.task) + at % slice, 16);
  }
}

WEFT_INLINE bool weft_try_sum(const weft_rows *rows, weft_pair *units) {
  weft_turn t = rows->turn;
  weft_row_schedule schedule = rows->schedule;
  if (schedule == WEFT_ROWS_ONE_SHOT)
    return t.unrolled && t.ranks == 2 ? weft_sum_two_ranks(rows, units) : weft_sum_one_shot(rows, units);
  if (schedule == WEFT_ROWS_TWO_SHOT)
    return weft_poll_row(rows, weft_row_packets(rows, weft_two_shot_inboxes(t, 1)), units);
  if (schedule == WEFT_ROWS_BULK) weft_fetch_bulk_results(rows, units);
  else weft_load_input(rows, units);
  return true;
}

/* Waits for this thread's packets of the row at `at`. Returns the thread's index, or all ones if the comm fails. */
WEFT_OUTLINE uint32_t weft_await_sum(const weft_rows_task *a, uint32_t flag, uint32_t at) {
  weft_turn t = {&a->task, a->task.ranks, false, true, NULL, NULL, NULL, flag};
  bool one_shot = a->schedule == WEFT_ROWS_ONE_SHOT;
  WEFT_ROLLED
  for (int r = 0; r < t.ranks && one_shot; r++) { /* a peer that is in another call will never send */
    weft_descriptor theirs;
    if (r != a->task.rank && !weft_turn_hear(t, r, &theirs)) return ~0U;
  }
  WEFT_ROLLED
  for (int r = 0; r < (one_shot ? t.ranks : 1); r++) {
    if (one_shot && r == a->task.rank) continue;
    WEFT_ROLLED
    for (uint32_t k = 0;; k++) {
      uint32_t here = at + 8 * weft_held_packet(k / 2 * weft_block_threads() + weft_thread_index(), (int)(k % 2));
      if (here >= at + 16 * a->units) break;
      size_t inbox = one_shot ? weft_one_shot_inbox(t, r, a->task.rank) : weft_two_shot_inboxes(t, 1);
      int sender = one_shot ? r : (int)(here / weft_share_of_block(t).slice);
      const weft_packet16 *packet = (const weft_packet16 *)((const char *)a->task.head + inbox) + here / 8;
      uint64_t unused;
      if (!weft_packet16_read(a->task.watch, sender, packet, flag, &unused)) return ~0U;
    }
  }
  return weft_thread_index();
}

/* What lives across a call is spilled to memory, also where the call is not made. So the units get new values after
 * it, and so does the thread's index, or every address that depends on it would be worked out before the first row. */
WEFT_INLINE void weft_rows_await(weft_rows *rows, weft_pair *units) {
  uint32_t thread = weft_await_sum(rows->task, rows->turn.flag, rows->at);
  rows->ok = weft_all(weft_warp(), rows->ok && thread != ~0U);
  rows->thread = thread != ~0U ? thread : weft_thread_index();
  WEFT_FOR_EACH_HELD(rows, i) units[i].low = units[i].high = 0;
}
