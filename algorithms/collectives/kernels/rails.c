/* The two schedules of the phases across domains. They share a file, and so one copy of the reductions. */
#include "algorithms/collectives/kernels/rails_phases.h"

/* A pipeline, in steps: a barrier takes one between two phases, and a hop one to send and one to wait. */
enum { BARRIER_LAG = 2, HOP_LAG = 3 };

WEFT_INLINE int arrival_lag(const rails_task *a) { return BARRIER_LAG + HOP_LAG * (1 + a->two_hops); }

WEFT_INLINE void move(weft_turn t, const rails_task *a, route way, int step) {
  int rails = a->map.rails, departing = step - BARRIER_LAG, relayed = departing - HOP_LAG;
  int arriving = step - arrival_lag(a);
  bool on_rail = way.rail < rails;
  piece p;
  if (a->task.in && has_piece(a, step, &p))
    move_rows(a, p, weft_listed(way.scratch, inboxes_of(a, p) + own_cells(a, p), rails), p.slice, true);
  if (on_rail && has_piece(a, departing, &p)) depart(t, a, p, way.next, departing);
  if (on_rail && a->two_hops && has_piece(a, relayed, &p))
    unload(a, p, way.next, relayed, cargo_at(a, way.next, relayed, 1, a->map.domain));
  if (on_rail && has_sinks(a, a->map.domain) && has_piece(a, arriving, &p)) arrive(a, p, way.next, arriving);
  if (a->task.out && has_piece(a, arriving - BARRIER_LAG, &p))
    move_rows(a, p, weft_listed(way.scratch, results_for(a, p, a->task.rank), rails), results_stride(a, p), false);
}

WEFT_INLINE bool oversee(const rails_task *a, route way, int step) {
  int hops = way.rail < a->map.rails ? 1 + a->two_hops : 0, sent = step - BARRIER_LAG - 1;
  piece p;
  WEFT_ROLLED
  for (int hop = 0; hop < hops; hop++)
    if (has_piece(a, sent - hop * HOP_LAG, &p)) send(a, p, way.next, sent - hop * HOP_LAG, hop);
  bool ok = !(has_piece(a, step - 1, &p) || has_piece(a, step - 1 - arrival_lag(a), &p)) ||
            weft_barrier_sync(weft_warp(), &a->task.barrier, weft_block_index());
  WEFT_ROLLED
  for (int hop = 0; hop < hops && ok; hop++)
    if (has_piece(a, sent - 1 - hop * HOP_LAG, &p)) ok = receive(a, way.next, sent - 1 - hop * HOP_LAG, hop);
  return ok;
}

WEFT_BOUNDED_KERNEL(weft_rails, BULK_THREADS, rails_task, args) {
  const rails_task *a = &args;
  weft_turn t = weft_turn_enter(&a->task);
  route way = open_route(t, a);
  bool ok = weft_turn_take_staging(t);
  WEFT_ROLLED
  for (int step = 0; ok && step < a->task.pieces + arrival_lag(a) + BARRIER_LAG; step++) {
    if (!weft_is_steward()) move(t, a, way, step);
    ok = weft_block_all(!weft_is_steward() || oversee(a, way, step));
  }
  close_route(t, a, ok);
}

/* For small calls: one piece a block, whose cells travel within the domain as packets, so that no barrier is needed.
 * A block's packets are an inbox from the sources, another from the rails, and the news that the network hop is over.
 */
typedef enum packets_from { FROM_SOURCES, FROM_RAILS, FROM_FIRST_RAIL } packets_from;

WEFT_INLINE size_t packets_of(weft_turn t, const rails_task *a, packets_from kind) {
  size_t cell = (size_t)weft_block_index() * (2 * a->inbox_cells + 1) + (size_t)kind * a->inbox_cells;
  return weft_turn_packets(t) + 2 * cell * a->task.slice;
}

WEFT_INLINE int member_on(const rails_task *a, int rail) {
  return a->task.head->members[rank_on_rail(rail, (int)weft_block_index(), a->map.rails, a->task.ranks)];
}

/* Turns an inbox of packets into plain cells. They are short, so the movers take all of them side by side. */
WEFT_INLINE bool unpack_cells(weft_turn t, const rails_task *a, piece p, route way, packets_from kind) {
  const weft_packet16 *from = (const weft_packet16 *)((char *)a->task.head + packets_of(t, a, kind));
  uint64_t *to = (uint64_t *)((char *)a->task.head + inboxes_of(a, p));
  int units = (int)(p.slice / 8), rails = a->map.rails;
  int cells = kind == FROM_RAILS ? a->out_rows * rails : sources_in(a, a->map.domain) * a->in_rows;
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < cells * units; i += (int)weft_movers()) {
    int cell = i / units, rail = kind == FROM_RAILS ? cell % rails : way.rail;
    int sender = kind == FROM_RAILS                   ? member_on(a, rail)
                 : weft_from_root(a->task.collective) ? a->task.root
                                                      : a->task.head->members[cell / a->in_rows];
    if ((size_t)(i % units) * 8 < weft_slice_bytes(p.slice, p.bytes, rail) &&
        !weft_packet16_read_as(kind == FROM_RAILS ? WEFT_WAIT_RELAYED : WEFT_WAIT_PACKET, a->task.watch, sender,
                               &from[i], t.flag, &to[i]))
      return false;
  }
  return true;
}

WEFT_INLINE void deal_results(weft_turn t, const rails_task *a, piece p, route way) {
  int units = (int)((weft_slice_bytes(p.slice, p.bytes, way.rail) + 7) / 8);
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < t.ranks * a->out_rows * units; i += (int)weft_movers()) {
    int unit = i % units, row = i / units % a->out_rows, sink = i / units / a->out_rows;
    if (weft_to_root(a->task.collective) && a->task.head->members[sink] != a->task.root) continue;
    const char *from = (char *)a->task.head + results_for(a, p, sink) + row * results_stride(a, p);
    char *to = t.scratch[sink] + packets_of(t, a, FROM_RAILS) + 2 * p.slice * (row * a->map.rails + way.rail);
    weft_packet16_write((weft_packet16 *)to + unit, ((const uint64_t *)from)[unit], t.flag);
  }
}

/* A rank that awaits no data must hear of the other domains too: for a barrier, and to report a mismatch. */
WEFT_INLINE bool pass_on_arrival(weft_turn t, const rails_task *a, route way) {
  size_t news = packets_of(t, a, FROM_FIRST_RAIL);
  uint64_t unused;
  WEFT_ROLLED
  for (int peer = (int)weft_warp().index; peer < t.ranks && way.rail == 0; peer += (int)weft_warp_size())
    if (peer != a->task.rank) weft_packet16_write((weft_packet16 *)(t.scratch[peer] + news), 0, t.flag);
  return way.rail == 0 || weft_packet16_read_as(WEFT_WAIT_RELAYED, a->task.watch, member_on(a, 0),
                                                (const weft_packet16 *)((char *)a->task.head + news), t.flag, &unused);
}

WEFT_INLINE bool ride_rail(weft_turn t, const rails_task *a, piece p, route way) {
  bool steward = weft_is_steward(), delivers = !steward && has_sinks(a, a->map.domain);
  if (!weft_block_all(steward || unpack_cells(t, a, p, way, FROM_SOURCES))) return false;
  if (!steward) depart(t, a, p, way.next, 0);
  weft_block_sync();
  if (steward) send(a, p, way.next, 0, 0);
  if (!weft_block_all(!steward || receive(a, way.next, 0, 0))) return false;
  if (delivers) arrive(a, p, way.next, 0);
  weft_block_sync();
  if (delivers) deal_results(t, a, p, way);
  return true;
}

WEFT_BOUNDED_KERNEL(weft_rails_packets, BULK_THREADS, rails_task, args) {
  const rails_task *a = &args;
  weft_turn t = weft_turn_enter(&a->task);
  route way = open_route(t, a);
  int rails = a->map.rails;
  bool steward = weft_is_steward();
  piece p = {0, 0, 0, 0};
  has_piece(a, 0, &p);
  weft_operands on_rails = weft_listed(way.scratch, packets_of(t, a, FROM_SOURCES) + 2 * own_cells(a, p), rails);
  if (!steward && a->task.in) move_rows(a, p, weft_as_packets(on_rails, t.flag, 0), 2 * p.slice, true);
  bool ok =
      weft_turn_take_staging(t) && (way.rail >= rails || ride_rail(t, a, p, way)) &&
      weft_block_all(steward ? pass_on_arrival(t, a, way) : !a->task.out || unpack_cells(t, a, p, way, FROM_RAILS));
  if (ok && !steward && a->task.out)
    move_rows(a, p, weft_strided((char *)a->task.head + inboxes_of(a, p), p.slice, rails), rails * p.slice, false);
  close_route(t, a, ok);
}
