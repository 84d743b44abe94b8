/* The phases of a collective across domains. A piece goes through them in this order:
 *
 *   scatter   each rank sends the cells of its input to the domain's rank on their rail
 *   pack      that rank reduces or copies what each other domain needs into a slot, which is sent
 *   relay     with two hops only: it finishes its domain's row, which is sent to all
 *   unpack    it reduces or copies what has come into its results
 *   gather    each rank collects the cells of its output
 *
 * The workers carry these out. The control warp sends and receives the slots between them: see rails_slots.h. */
#pragma once

#include "algorithms/collectives/kernels/rails_slots.h"

/* Reduces `bytes` of the call's type, which may be read or written as the wire's. */
WEFT_OUTLINE void reduce_cells(const weft_task *a, char *to, weft_type to_type, const char *from, weft_type from_type,
                               size_t stride, int count, size_t bytes, const uint64_t *factors, uint64_t divisor) {
  weft_group block = weft_block_movers();
  weft_weights weights = {factors, divisor};
  if (to_type == from_type) {
    weft_combine_as(block, weft_buffer(to), weft_strided(from, stride, count), bytes, a->how, weights, false, NULL);
    return;
  }
  uint32_t from_bytes = 4 * (uint32_t)weft_type_bytes(from_type), to_bytes = 4 * (uint32_t)weft_type_bytes(to_type);
  WEFT_ROLLED
  for (size_t i = block.index; i < bytes / weft_type_bytes(a->how.type) / 4; i += block.size) {
    weft_wide sum = weft_widen(0, WEFT_F32), next = sum;
    WEFT_ROLLED
    for (int s = 0; s < count; s++) {
      weft_pair data = weft_load_part(from + s * stride + i * from_bytes, from_bytes);
      next.low = weft_pair_to_quad(weft_convert4(data, WEFT_F32, from_type));
      if (factors) next = weft_weigh(next, factors[s], false, WEFT_F32);
      sum.low = s ? weft_fold_quad(sum.low, next.low, a->how) : next.low;
    }
    if (divisor) sum = weft_weigh(sum, divisor, true, WEFT_F32);
    weft_store_part(to + i * to_bytes, weft_convert4(weft_quad_to_pair(sum.low), to_type, WEFT_F32), to_bytes);
  }
}

WEFT_INLINE bool averages_integers(const rails_task *a) { return a->task.divisor && weft_is_integer(a->task.how.type); }

/* The same for an average of integers. A domain's sums go `to_wire` as they are in registers, and the sums of those are
 * divided. */
WEFT_OUTLINE void average_cells(const rails_task *a, char *to, const char *from, size_t stride, int count, size_t bytes,
                                bool to_wire) {
  weft_group block = weft_block_movers();
  weft_type type = a->task.how.type;
  bool has_high = weft_type_bytes(type) == 1;
  WEFT_ROLLED
  for (size_t at = (size_t)block.index * 8; at < bytes; at += (size_t)block.size * 8) {
    size_t on_wire = at * a->widening;
    weft_wide sum = weft_widen(0, WEFT_U64), next;
    WEFT_ROLLED
    for (int s = 0; s < count; s++) {
      const char *source = from + s * stride + (to_wire ? at : on_wire);
      if (to_wire) {
        next = weft_widen_integers(weft_load_plain_if(true, source, 8).low, 1, type);
      } else {
        next.low = weft_pair_to_quad(weft_load_plain_if(true, source, 16));
        next.high = weft_pair_to_quad(weft_load_plain_if(has_high, source + 16, 16));
      }
      sum = weft_add_integers(sum, next, type);
    }
    weft_store_plain_if(to_wire, to + on_wire, weft_quad_to_pair(sum.low), 16);
    weft_store_plain_if(to_wire && has_high, to + on_wire + 16, weft_quad_to_pair(sum.high), 16);
    if (to_wire) continue;
    weft_pair averages = {weft_divide_integers(sum, a->task.divisor, type), 0};
    weft_store_plain_if(true, to + at, averages, 8);
  }
}

/* Copies `count` runs of `bytes` to one after the other. */
WEFT_OUTLINE void copy_cells(char *to, const char *from, size_t stride, int count, size_t bytes) {
  WEFT_ROLLED
  for (int i = 0; i < count; i++)
    weft_copy(weft_block_movers(), weft_buffer(to + i * bytes), weft_buffer(from + i * stride), bytes, NULL);
}

/* Moves the rows of a buffer to or from their cells: those of the first row, and then others `stride` further on.
 * Many rows are short, and then each warp takes its own. */
WEFT_INLINE void move_rows(const rails_task *a, piece p, weft_operands cells, size_t stride, bool outwards) {
  weft_collective c = a->task.collective;
  bool has_parts = outwards ? weft_in_has_parts(c) : weft_out_has_parts(c);
  char *buffer = outwards ? (char *)a->task.in : a->task.out;
  int rows = outwards ? a->in_rows : a->out_rows;
  int warps = (int)(weft_movers() / weft_warp_size()), at_once = rows >= warps ? warps : 1;
  weft_group group = at_once > 1 ? weft_warp() : weft_block_movers();
  size_t whole = a->map.rails * p.slice;
  WEFT_ROLLED
  for (int row = (int)(weft_thread_index() / group.size); row < rows; row += at_once) {
    char *start = buffer + p.start + (has_parts ? a->map.order[row] * a->task.stride : row * whole);
    weft_operands here = weft_strided(start, p.slice, a->map.rails), there = cells;
    if (cells.listed) there.stride += row * stride;
    else there.first = (const char *)cells.first + row * stride;
    weft_copy_each(group, outwards ? there : here, outwards ? here : there, p.slice,
                   has_parts ? p.bytes : weft_slice_bytes(whole, p.bytes, row), a->task.watch);
  }
}

WEFT_INLINE size_t inboxes_of(const rails_task *a, piece p) { return a->task.staging + p.stage * a->inbox_cells; }
WEFT_INLINE size_t results_of(const rails_task *a, piece p) { return a->task.results + p.stage * a->result_cells; }

/* Where this rank's cells start in an inbox. */
WEFT_INLINE size_t own_cells(const rails_task *a, piece p) {
  return weft_from_root(a->task.collective) ? 0 : p.slice * a->in_rows * a->task.rank;
}

/* The results have cells for each rank if the input has parts, and otherwise the same for all. */
WEFT_INLINE size_t results_for(const rails_task *a, piece p, int sink) {
  return results_of(a, p) + (weft_in_has_parts(a->task.collective) ? sink * p.slice : 0);
}

WEFT_INLINE size_t results_stride(const rails_task *a, piece p) {
  return weft_in_has_parts(a->task.collective) ? a->task.ranks * p.slice : p.slice;
}

/* `cells` is where the first row's go, on the rank of each rail. */
WEFT_INLINE void scatter(const rails_task *a, piece p, weft_operands cells, size_t row_stride) {
  move_rows(a, p, cells, row_stride, /*outwards*/ true);
}

WEFT_INLINE void pack(rail_state r, piece p) {
  const rails_task *a = r.args;
  int own = a->map.domain;
  WEFT_ROLLED
  for (int domain = 0; domain < a->map.domains; domain++) {
    if (a->in_rows == 1 && domain != own) continue;
    char *to = payload(r, p, has_own_payload(a, FIRST_HOP, domain) ? OUTGOING : FIRST_HOP, domain);
    const char *from = (char *)a->task.head + inboxes_of(a, p) + first_row_for(a, domain) * p.slice;
    size_t bytes = (a->in_rows == 1 ? 1 : rows_for(a, domain)) * p.slice, stride = a->in_rows * p.slice;
    if (averages_integers(a)) average_cells(a, to, from, stride, r.turn.ranks, bytes, /*to_wire*/ true);
    else if (weft_reduces(a->task.collective))
      reduce_cells(&a->task, to, a->wire, from, a->task.how.type, stride, r.turn.ranks, bytes, r.turn.factors, 0);
    else copy_cells(to, from, stride, sources_in(a, own), bytes);
  }
}

/* Reduces the first hop's slots to what this domain needs, or if the call does not reduce, lines them up. */
WEFT_INLINE void reduce_incoming(rail_state r, piece p, char *to) {
  const rails_task *a = r.args;
  size_t bytes = rows_for(a, a->map.domain) * p.slice;
  if (averages_integers(a)) {
    average_cells(a, to, payload(r, p, FIRST_HOP, 0), a->map.slot_bytes, a->map.domains, bytes, /*to_wire*/ false);
    return;
  }
  if (weft_reduces(a->task.collective)) {
    reduce_cells(&a->task, to, a->task.how.type, payload(r, p, FIRST_HOP, 0), a->wire, a->map.slot_bytes,
                 a->map.domains, bytes, NULL, a->task.divisor);
    return;
  }
  WEFT_ROLLED
  for (int domain = 0; domain < a->map.domains; to += sources_in(a, domain++) * bytes)
    copy_cells(to, payload(r, p, FIRST_HOP, domain), 0, 1, sources_in(a, domain) * bytes);
}

WEFT_INLINE void relay(rail_state r, piece p) { reduce_incoming(r, p, payload(r, p, SECOND_HOP, r.args->map.domain)); }

WEFT_INLINE void unpack(rail_state r, piece p) {
  const rails_task *a = r.args;
  char *results = (char *)a->task.head + results_of(a, p);
  if (a->two_hops) copy_cells(results, payload(r, p, SECOND_HOP, 0), a->map.slot_bytes, a->map.domains, p.slice);
  else reduce_incoming(r, p, results);
}

/* `cells` is where the first row's lie, by rail. */
WEFT_INLINE void gather(const rails_task *a, piece p, weft_operands cells, size_t row_stride) {
  move_rows(a, p, cells, row_stride, /*outwards*/ false);
}
