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

/* The units that come before the current row in this launch's stretch of an input. */
WEFT_INLINE size_t weft_units_before(const weft_rows *rows) {
  return weft_units_of(rows, rows->index - (uint32_t)rows->task->first_row);
}

WEFT_INLINE void weft_load_input(const weft_rows *rows, weft_pair *units) {
  weft_rows_load_at(rows, rows->task->task.in, weft_units_before(rows), units);
}

/* Minus zero adds nothing at all. */
WEFT_INLINE weft_floats weft_empty_sum(void) {
  weft_floats sum = {{-0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F, -0.0F}};
  return sum;
}

WEFT_INLINE weft_floats weft_add_to_sum(weft_floats sum, weft_pair unit, weft_type type) {
  weft_floats next = weft_unit_to_floats(unit, type);
  WEFT_UNROLL
  for (int j = 0; j < WEFT_UNIT_ELEMENTS; j++) sum.of[j] = weft_float_add(sum.of[j], next.of[j]);
  return sum;
}

/* What is loaded of a row that need not be waited for: each rank's units if it is pulled, and otherwise its sums. */
typedef struct weft_row_parts {
  weft_pair of[WEFT_HELD][WEFT_MOST_PULLED];
} weft_row_parts;

/* An input that is within reach is aligned. */
WEFT_INLINE void weft_pull_parts(const weft_rows *rows, weft_row_parts *parts) {
  WEFT_UNROLL
  for (int r = 0; r < WEFT_MOST_PULLED; r++) {
    if (r >= rows->turn.ranks) continue;
    WEFT_FOR_EACH_HELD(rows, i) {
      const char *from = weft_held_at(rows, weft_turn_buffers()->in[r], weft_units_before(rows), i, 16);
      parts->of[i][r] = weft_load_plain_if(weft_rows_has(rows, i), from, 16);
    }
  }
}

WEFT_INLINE weft_pair weft_sum_parts(const weft_pair *parts, int ranks, weft_type type) {
  if (ranks == 2) return weft_add_units(parts[0], parts[1], type);
  weft_floats sum = weft_unit_to_floats(parts[0], type);
  WEFT_UNROLL
  for (int r = 1; r < WEFT_MOST_PULLED; r++)
    if (r < ranks) sum = weft_add_to_sum(sum, parts[r], type);
  return weft_floats_to_unit(sum, type);
}

/* The whole block tells the peers that it has finished reading their inputs, which takes no fence. */
WEFT_INLINE void weft_finish_pulling(const weft_rows *rows) {
  const weft_task *a = rows->turn.task;
  size_t count = weft_barrier_offset(&a->barrier, weft_block_index(), a->rank);
  weft_block_sync();
  WEFT_ROLLED
  for (int peer = (int)rows->thread; peer < rows->turn.ranks && !rows->team; peer += (int)weft_team_threads(rows)) {
    weft_fence_loads();
    if (peer != a->rank) weft_store_relaxed((uint64_t *)(rows->turn.scratch[peer] + count), *weft_pulling_count());
  }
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
  weft_floats sums[WEFT_HELD];
  WEFT_FOR_EACH_HELD(rows, i) sums[i] = weft_empty_sum();
  WEFT_ROLLED
  for (int r = 0; r < t.ranks; r++) {
    if (r == t.task->rank) weft_load_input(rows, units);
    else if (!weft_poll_row(rows, weft_row_packets(rows, weft_one_shot_inbox(t, r, t.task->rank)), units)) return false;
    WEFT_FOR_EACH_HELD(rows, i) sums[i] = weft_add_to_sum(sums[i], units[i], rows->type);
  }
  WEFT_FOR_EACH_HELD(rows, i) units[i] = weft_floats_to_unit(sums[i], rows->type);
  return true;
}

WEFT_INLINE void weft_fetch_bulk_results(const weft_rows *rows, weft_row_parts *parts) {
  weft_turn t = rows->turn;
  uint32_t slice = weft_slice_of_share(t, rows->end);
  WEFT_FOR_EACH_HELD(rows, i) {
    bool within = weft_rows_has(rows, i);
    uint32_t at = within ? rows->at + 16 * weft_held_unit(rows, i) : 0;
    parts->of[i][0] = weft_load_plain_if(within, t.scratch[at / slice] + weft_bulk_results(t.task) + at % slice, 16);
  }
}

/* Whether the block has its rows without a wait, by the next two functions. */
WEFT_INLINE bool weft_rows_are_ready(const weft_rows *rows) { return rows->pulls || rows->schedule == WEFT_ROWS_BULK; }

WEFT_INLINE void weft_load_parts(const weft_rows *rows, weft_row_parts *parts) {
  if (rows->pulls) weft_pull_parts(rows, parts);
  else weft_fetch_bulk_results(rows, parts);
}

/* Each rank prefetches its own input, for all of them. */
WEFT_INLINE void weft_sum_row_parts(const weft_rows *rows, const weft_row_parts *parts, weft_pair *units) {
  if (rows->pulls) weft_rows_prefetch(rows, rows->task->task.in, weft_units_before(rows));
  WEFT_FOR_EACH_HELD(rows, i)
    units[i] = rows->pulls ? weft_sum_parts(parts->of[i], rows->turn.ranks, rows->type) : parts->of[i][0];
}

WEFT_INLINE bool weft_try_sum(const weft_rows *rows, weft_pair *units) {
  weft_turn t = rows->turn;
  if (weft_rows_are_ready(rows)) {
    weft_row_parts parts;
    weft_load_parts(rows, &parts);
    weft_sum_row_parts(rows, &parts, units);
    return true;
  }
  if (rows->schedule == WEFT_ROWS_ONE_SHOT)
    return t.unrolled && t.ranks == 2 ? weft_sum_two_ranks(rows, units) : weft_sum_one_shot(rows, units);
  if (rows->schedule == WEFT_ROWS_TWO_SHOT)
    return weft_poll_row(rows, weft_row_packets(rows, weft_two_shot_inboxes(t, 1)), units);
  weft_load_input(rows, units);
  return true;
}

/* Waits for this thread's packets of the row at `at`, whose units are `stride` apart from `first` on. Returns the
 * thread's index, or all ones if the comm fails. */
WEFT_OUTLINE uint32_t weft_await_sum(const weft_rows_task *a, uint32_t flag, uint32_t at, uint32_t first,
                                     uint32_t stride, uint32_t held) {
  weft_turn t = {&a->task, a->task.ranks, false, true, NULL, NULL, NULL, flag, false};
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
    for (uint32_t k = 0; k < 2 * held; k++) {
      uint32_t here = at + 8 * weft_held_packet(first + k / 2 * stride, (int)(k % 2));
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

WEFT_INLINE uint32_t weft_await_row(const weft_rows *rows) {
  return weft_await_sum(rows->task, rows->turn.flag, rows->at, weft_held_unit(rows, 0), weft_held_stride(rows),
                        rows->exact ? 2 : WEFT_HELD);
}

/* What lives across a call is spilled to memory, also where the call is not made. So the units get new values after
 * it, and so does the thread's index, or every address that depends on it would be worked out before the first row. */
WEFT_INLINE void weft_rows_await(weft_rows *rows, weft_pair *units) {
  uint32_t thread = weft_await_row(rows);
  rows->ok = weft_all(weft_warp(), rows->ok && thread != ~0U);
  rows->thread = (thread != ~0U ? thread : weft_thread_index()) - rows->team * weft_team_threads(rows);
  WEFT_FOR_EACH_HELD(rows, i) units[i].low = units[i].high = 0;
}
