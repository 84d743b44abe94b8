/* Every collective across domains has three parts: within the domain, along the rail, within the domain.
 * A piece goes through these phases, and the steward's work lies between them:
 *
 *   spread    each rank sends the cells of its input to the domain's rank on their rail
 *   depart    that rank reduces or packs what each other domain needs, in a slot, which the steward sends
 *   relay     with two hops only: it finishes its domain's row, which the steward sends to all
 *   arrive    it reduces or unpacks what has come, into its results
 *   fetch     each rank collects the cells of its output
 *
 * For each piece and hop, every rank of a rail sends every other a slot, if only its header. That is how calls are
 * compared across domains, and it is the credit too: whoever sends slot n has emptied slot n - 3, and slot n is sent
 * after slot n - 2 has come. So five slots go round, and no flush is needed. */
#pragma once

#include <weft/device/channel.h>

#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/rails.h"

enum { DEPARTURES = HOPS };

WEFT_INLINE int ranks_in(const rails_task *a, int domain) { return a->map.starts[domain + 1] - a->map.starts[domain]; }

WEFT_INLINE int sources_in(const rails_task *a, int domain) {
  return weft_from_root(a->task.collective) ? domain == a->root_domain : ranks_in(a, domain);
}

WEFT_INLINE bool has_sinks(const rails_task *a, int domain) {
  return !weft_to_root(a->task.collective) || domain == a->root_domain;
}

/* The rows of an input that `domain` is sent in the first hop. */
WEFT_INLINE int rows_for(const rails_task *a, int domain) {
  return weft_in_has_parts(a->task.collective) ? ranks_in(a, domain) : a->two_hops || has_sinks(a, domain);
}

WEFT_INLINE int first_row_for(const rails_task *a, int domain) {
  return weft_in_has_parts(a->task.collective) ? a->map.starts[domain] : a->two_hops ? domain : 0;
}

/* A block's place in its rings of slots, and so the offset of a piece's slot in the network window. */
typedef struct rings {
  uint32_t first, second;
} rings;

WEFT_INLINE size_t slot_at(const rails_task *a, rings next, int index, int kind, int domain) {
  uint32_t slot = ((kind == 1 ? next.second : next.first) + index) % RING_SLOTS;
  return ((size_t)((weft_block_index() * RING_SLOTS + slot) * SLOT_KINDS + kind) * a->map.domains + domain) *
         a->map.slot_bytes;
}

WEFT_INLINE char *cargo_at(const rails_task *a, rings next, int index, int kind, int domain) {
  return a->map.slots + slot_at(a, next, index, kind, domain) + SLOT_HEADER;
}

/* What all domains are sent alike is made only once, where this domain's own arrives. */
WEFT_INLINE bool departs_apart(const rails_task *a, int hop, int domain) {
  return hop == 0 && a->in_rows > 1 && domain != a->map.domain;
}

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

/* Copies `count` runs of `bytes` to one after the other. */
WEFT_OUTLINE void pack_cells(char *to, const char *from, size_t stride, int count, size_t bytes) {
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

WEFT_INLINE void depart(weft_turn t, const rails_task *a, piece p, rings next, int index) {
  int own = a->map.domain;
  WEFT_ROLLED
  for (int domain = 0; domain < a->map.domains; domain++) {
    if (a->in_rows == 1 && domain != own) continue;
    char *to = cargo_at(a, next, index, departs_apart(a, 0, domain) ? DEPARTURES : 0, domain);
    const char *from = (char *)a->task.head + inboxes_of(a, p) + first_row_for(a, domain) * p.slice;
    size_t bytes = (a->in_rows == 1 ? 1 : rows_for(a, domain)) * p.slice, stride = a->in_rows * p.slice;
    if (weft_reduces(a->task.collective))
      reduce_cells(t.task, to, a->wire, from, a->task.how.type, stride, t.ranks, bytes, t.factors, 0);
    else pack_cells(to, from, stride, sources_in(a, own), bytes);
  }
}

/* Makes of the first hop's slots what this domain needs. */
WEFT_INLINE void unload(const rails_task *a, piece p, rings next, int index, char *to) {
  size_t bytes = rows_for(a, a->map.domain) * p.slice;
  if (weft_reduces(a->task.collective)) {
    reduce_cells(&a->task, to, a->task.how.type, cargo_at(a, next, index, 0, 0), a->wire, a->map.slot_bytes,
                 a->map.domains, bytes, NULL, a->task.divisor);
    return;
  }
  WEFT_ROLLED
  for (int domain = 0; domain < a->map.domains; to += sources_in(a, domain++) * bytes)
    pack_cells(to, cargo_at(a, next, index, 0, domain), 0, 1, sources_in(a, domain) * bytes);
}

WEFT_INLINE void arrive(const rails_task *a, piece p, rings next, int index) {
  char *results = (char *)a->task.head + results_of(a, p);
  if (a->two_hops) pack_cells(results, cargo_at(a, next, index, 1, 0), a->map.slot_bytes, a->map.domains, p.slice);
  else unload(a, p, next, index, results);
}

WEFT_INLINE const weft_channel *channel_to(const rails_task *a, int hop, int domain) {
  return &a->map.channels[(weft_block_index() * HOPS + hop) * a->map.domains + domain];
}

WEFT_INLINE size_t cargo_bytes(const rails_task *a, piece p, int hop, int domain) {
  if (hop) return has_sinks(a, domain) * p.slice;
  int widening = (int)(weft_type_bytes(a->wire) / weft_type_bytes(a->task.how.type));
  return p.slice * rows_for(a, domain) * (weft_reduces(a->task.collective) ? widening : sources_in(a, a->map.domain));
}

/* Each of the steward's lanes deals with some of the domains, which the statement that follows sees as `domain`. */
#define FOR_OTHER_DOMAINS(a)                                                                            \
  for (int domain = (int)weft_warp().index; domain < (a)->map.domains; domain += (int)weft_warp_size()) \
    if (domain != (a)->map.domain)

WEFT_INLINE void send(const rails_task *a, piece p, rings next, int index, int hop) {
  size_t own = slot_at(a, next, index, hop, a->map.domain);
  weft_pair header = {a->task.call.count, a->task.call.form};
  if (weft_warp().index == 0) *(weft_pair *)(a->map.slots + own) = header;
  weft_sync(weft_warp());
  FOR_OTHER_DOMAINS(a) {
    size_t from = departs_apart(a, hop, domain) ? slot_at(a, next, index, DEPARTURES, domain) : own;
    if (from != own) *(weft_pair *)(a->map.slots + from) = header;
    weft_put_signal(weft_thread(), channel_to(a, hop, domain), own, from, SLOT_HEADER + cargo_bytes(a, p, hop, domain));
  }
}

WEFT_INLINE bool receive(const rails_task *a, rings next, int index, int hop) {
  FOR_OTHER_DOMAINS(a) {
    const weft_channel *channel = channel_to(a, hop, domain);
    if (!weft_wait(weft_thread(), channel)) return false;
    weft_pair header = *(const weft_pair *)(a->map.slots + slot_at(a, next, index, hop, domain));
    if (!weft_same_call(&a->task, &channel->peer, header.low, header.high)) return false;
  }
  return true;
}

WEFT_INLINE bool has_piece(const rails_task *a, int index, piece *p) {
  return piece_at(&a->task, index, a->map.rails * (a->two_hops ? a->map.domains : 1), CELL_GRAIN, p);
}

/* Where a block stands in its domain's rails and in its rings. */
typedef struct route {
  int rail;             /* this rank's, if it is less than their number */
  char *const *scratch; /* of the rank on each rail, listed in shared memory */
  rings next;
} route;

WEFT_INLINE uint32_t *kept_rings(const rails_task *a) { return a->map.next_slots + (size_t)weft_block_index() * HOPS; }

WEFT_INLINE route open_route(weft_turn t, const rails_task *a) {
  WEFT_SHARED char *scratch[WEFT_MAX_DOMAIN];
  int block = (int)weft_block_index();
  WEFT_ROLLED
  for (int rail = (int)weft_thread_index(); rail < a->map.rails; rail += (int)weft_block_threads())
    scratch[rail] = t.scratch[rank_on_rail(rail, block, a->map.rails, t.ranks)];
  route way = {rail_of_rank(a->task.rank, block, a->map.rails, t.ranks), scratch, {kept_rings(a)[0], kept_rings(a)[1]}};
  weft_block_sync();
  return way;
}

WEFT_INLINE void close_route(weft_turn t, const rails_task *a, bool ok) {
  uint32_t *kept = kept_rings(a) + weft_thread_index();
  if (weft_thread_index() <= a->two_hops) *kept = (*kept + a->task.pieces) % RING_SLOTS;
  weft_turn_leave_agreed(t, ok);
}
