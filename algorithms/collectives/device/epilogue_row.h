/* A row in the registers of a block, as units, or 16-byte vectors, and its way to and from memory. The whole block
 * makes each of these calls. Units past the row's end are read as zeros, and are not written. */
#pragma once

#include <weft/collectives/turn.h>

enum { WEFT_MOST_UNITS = WEFT_MAX_ROW_WIDTH / WEFT_UNIT_ELEMENTS };

/* A block's way through its share of a call's rows. Only the first three fields are for the epilogue. */
typedef struct weft_rows {
  uint32_t index; /* of the current row, in the call */
  uint32_t units;
  weft_type type;

  const weft_rows_task *task;
  weft_row_schedule schedule;
  bool exact; /* the kernel is made for aligned buffers, and threads that each hold two units of the row */
  weft_turn turn;
  uint32_t at, end; /* the current row's offset in the block's share, and the share's length */
  uint32_t thread;  /* weft_thread_index; see weft_rows_await */
  bool ok;
} weft_rows;

/* A thread holds up to WEFT_HELD units. The statement that follows the macro sees the number of each as `i`, and all
 * threads go round alike. The CPU target's blocks can be as small as 8 threads. */
#ifdef WEFT_ON_CPU
enum { WEFT_HELD = WEFT_MOST_UNITS / 8 };
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`
#define WEFT_FOR_EACH_HELD(rows, i) for (int i = 0; !(i) || (i) * weft_block_threads() < (rows)->units; (i)++)
#else
enum { WEFT_HELD = WEFT_MOST_UNITS / 1024 };
#define WEFT_FOR_EACH_HELD(rows, i) \
  WEFT_UNROLL                       \
  for (int i = 0; i < WEFT_HELD; i++)
#endif

/* The place in the row of a unit that this thread holds. */
WEFT_INLINE uint32_t weft_held_unit(const weft_rows *rows, int i) { return i * rows->task->threads + rows->thread; }

/* Whether this thread's unit `i` lies within the row. */
WEFT_INLINE bool weft_rows_has(const weft_rows *rows, int i) {
  return rows->exact || weft_held_unit(rows, i) < rows->units;
}

/* Where a unit lies, past the start of a buffer whose units take `bytes`, and that has `before` them before the row. */
WEFT_INLINE char *weft_held_at(const weft_rows *rows, const void *base, size_t before, int i, uint32_t bytes) {
  return (char *)((size_t)base + (before + rows->thread) * bytes + (size_t)(i * rows->task->threads) * bytes);
}

/* Reads a row of 16-bit elements, which has so many units `before` it in a buffer. NULL gives zeros. */
WEFT_INLINE void weft_rows_load_at(const weft_rows *rows, const void *base, size_t before, weft_pair *units) {
  bool aligned = rows->exact || (size_t)base % 16 == 0;
  WEFT_FOR_EACH_HELD(rows, i)
    units[i] =
        weft_load_plain_if(base && aligned && weft_rows_has(rows, i), weft_held_at(rows, base, before, i, 16), 16);
  if (!WEFT_RARELY(!aligned)) return;
  WEFT_FOR_EACH_HELD(rows, i)
    if (weft_rows_has(rows, i)) units[i] = weft_load_part(weft_held_at(rows, base, before, i, 16), 16);
}

/* The same for the current row of a matrix that is shaped like the input. */
WEFT_INLINE void weft_rows_load(const weft_rows *rows, const void *matrix, weft_pair *units) {
  weft_rows_load_at(rows, matrix, (size_t)rows->index * rows->units, units);
}

/* Where the current row of an output lies. */
WEFT_INLINE char *weft_rows_output(const weft_rows *rows, weft_row_output output) {
  return (char *)output.data + (size_t)rows->index * output.row_bytes;
}

/* Writes the first `bytes` of each unit, 16 or 8, to the current row of an output that has rows of
 * that length, if it is wanted. */
WEFT_INLINE void weft_rows_store_as(const weft_rows *rows, weft_row_output output, const weft_pair *units,
                                    uint32_t bytes) {
  if (!output.data) return;
  size_t before = (size_t)rows->index * rows->units;
  if (WEFT_RARELY(!rows->exact && (size_t)output.data % bytes)) {
    WEFT_FOR_EACH_HELD(rows, i)
      if (weft_rows_has(rows, i)) weft_store_part(weft_held_at(rows, output.data, before, i, bytes), units[i], bytes);
    return;
  }
  WEFT_FOR_EACH_HELD(rows, i)
    weft_store_plain_if(weft_rows_has(rows, i), weft_held_at(rows, output.data, before, i, bytes), units[i], bytes);
}

/* Writes a row of 16-bit elements. */
WEFT_INLINE void weft_rows_store(const weft_rows *rows, weft_row_output output, const weft_pair *units) {
  weft_rows_store_as(rows, output, units, 16);
}

/* Element by element. Where there is an instruction for it, that rounds as a sum in f32 would. */
WEFT_INLINE weft_pair weft_add_units(weft_pair a, weft_pair b, weft_type type) {
#ifdef WEFT_16X2_HARDWARE
  weft_quad x = weft_pair_to_quad(a), y = weft_pair_to_quad(b);
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) x.lanes[i] = weft_add_16x2(x.lanes[i], y.lanes[i], type);
  return weft_quad_to_pair(x);
#else
  weft_pair both[] = {a, b};
  return weft_reduce_pairs(both, 2, weft_sum_of(type));
#endif
}
