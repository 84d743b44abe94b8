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
  bool exact;           /* the kernel is made for aligned buffers, and threads that each hold two units of the row */
  uint32_t teams, team; /* see weft_rows_form_teams */
  weft_turn turn;
  uint32_t at, end; /* the current row's offset in the block's share, and the share's length */
  uint32_t thread;  /* its index in the team; see weft_rows_await */
  bool ok;
  int unsummed;   /* how often the epilogue has moved on without taking a sum since */
  uint32_t found; /* by the handshake */
  bool pulls;     /* whole rows, from every rank's input */
} weft_rows;

/* A thread holds up to WEFT_HELD units. The statement that follows the macro sees the number of each as `i`, and all
 * threads go round alike. The CPU target's blocks can be as small as 8 threads. */
#ifdef WEFT_ON_CPU
enum { WEFT_HELD = WEFT_MOST_UNITS / 8 };
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `i`
#define WEFT_FOR_EACH_HELD(rows, i) for (int i = 0; !(i) || (i) * weft_team_threads(rows) < (rows)->units; (i)++)
#else
enum { WEFT_HELD = WEFT_MOST_UNITS / 1024 };
#define WEFT_FOR_EACH_HELD(rows, i) \
  WEFT_UNROLL                       \
  for (int i = 0; i < WEFT_HELD; i++)
#endif

/* The threads that hold a row. */
WEFT_INLINE uint32_t weft_team_threads(const weft_rows *rows) {
  return rows->exact ? rows->units / 2 : rows->task->threads;
}

WEFT_INLINE void weft_team_sync(const weft_rows *rows) {
  if (rows->teams == 1) weft_block_sync();
  else weft_warps_sync(1 + rows->team, weft_team_threads(rows));
}

/* How far a thread's units are apart. In an exact kernel that is a constant, so one address serves for both. */
WEFT_INLINE uint32_t weft_held_stride(const weft_rows *rows) {
  return rows->exact ? weft_warp_size() : rows->task->threads;
}

/* The place in the row of a unit that this thread holds. */
WEFT_INLINE uint32_t weft_held_unit(const weft_rows *rows, int i) {
  return i * weft_held_stride(rows) + rows->thread + (rows->exact ? rows->thread & -weft_warp_size() : 0);
}

/* Whether this thread's unit `i` lies within the row. */
WEFT_INLINE bool weft_rows_has(const weft_rows *rows, int i) {
  return rows->exact || weft_held_unit(rows, i) < rows->units;
}

/* The units of so many rows. An exact kernel gets only calls whose units it can count in 32 bits. */
WEFT_INLINE size_t weft_units_of(const weft_rows *rows, uint32_t count) {
  return rows->exact ? (size_t)(count * rows->units) : (size_t)count * rows->units;
}

WEFT_INLINE size_t weft_units_plus(const weft_rows *rows, size_t units, uint32_t more) {
  return rows->exact ? (size_t)((uint32_t)units + more) : units + more;
}

/* Where a unit lies, past the start of a buffer whose units take `bytes`, and that has `before` them before the row. */
WEFT_INLINE char *weft_held_at(const weft_rows *rows, const void *base, size_t before, int i, uint32_t bytes) {
  return (char *)((size_t)base + weft_units_plus(rows, before, weft_held_unit(rows, 0)) * bytes +
                  (size_t)(i * weft_held_stride(rows)) * bytes);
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
  weft_rows_load_at(rows, matrix, weft_units_of(rows, rows->index), units);
}

/* Whether the block has another row after the current one. */
WEFT_INLINE bool weft_rows_go_on(const weft_rows *rows) {
  return rows->at + 16 * rows->teams * rows->units < rows->end;
}

/* Starts to bring the block's next row into the cache, if it has one. The current one has so many units `before` it. */
WEFT_INLINE void weft_rows_prefetch(const weft_rows *rows, const void *base, size_t before) {
  if (base && weft_rows_go_on(rows) && (rows->exact || 2 * rows->thread < rows->units))
    weft_prefetch((const char *)base +
                  weft_units_plus(rows, before, rows->teams * rows->units + 2 * rows->thread) * 16);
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
  size_t before = weft_units_of(rows, rows->index);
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

/* The elements of a unit, as f32. */
typedef struct weft_floats {
  float of[WEFT_UNIT_ELEMENTS];
} weft_floats;

/* Widens the eight elements of a 16-byte vector. By way of 64-bit words, a bf16 would take two instructions. */
WEFT_INLINE weft_floats weft_unit_to_floats(weft_pair unit, weft_type type) {
  weft_floats values;
  weft_quad pairs = weft_pair_to_quad(unit);
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    values.of[2 * i] = weft_bits_float(pairs.lanes[i] << 16);
    values.of[2 * i + 1] = weft_bits_float(pairs.lanes[i] & 0xffff0000);
  }
  if (type != WEFT_BF16) weft_convert(values.of, WEFT_F32, &unit, type, WEFT_UNIT_ELEMENTS);
  return values;
}

/* Rounds eight floats to `type`, and packs them. */
WEFT_INLINE weft_pair weft_floats_to_unit(weft_floats values, weft_type type) {
  weft_pair unit = {0, 0};
  weft_convert(&unit, type, values.of, WEFT_F32, WEFT_UNIT_ELEMENTS);
  return unit;
}

/* An add that the compiler may not fuse or reorder. */
WEFT_INLINE float weft_float_add(float a, float b) {
  return weft_bits_float(weft_add_f32(weft_float_bits(a), weft_float_bits(b)));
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
