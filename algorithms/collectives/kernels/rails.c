/* The two schedules across domains. They share a file, and so one copy of the reductions. */
#include "algorithms/collectives/kernels/rails_phases.h"

/* For large calls: a pipeline of pieces. Piece i is scattered in step i, and comes to each later phase so many steps
 * after that. A barrier takes one step between two phases, and a hop one to send and one to wait. */
enum { BARRIER_LAG = 2, HOP_LAG = 3, PACK_LAG = BARRIER_LAG, RELAY_LAG = PACK_LAG + HOP_LAG };

WEFT_INLINE int send_lag(int hop) { return PACK_LAG + 1 + hop * HOP_LAG; }
WEFT_INLINE int receive_lag(int hop) { return send_lag(hop) + 1; }
WEFT_INLINE int unpack_lag(const rails_task *a) { return PACK_LAG + HOP_LAG * (1 + a->two_hops); }
WEFT_INLINE int gather_lag(const rails_task *a) { return unpack_lag(a) + BARRIER_LAG; }

/* One buffer on the domain's rank of each rail. */
WEFT_INLINE weft_operands on_rails(rail_state r, size_t offset) {
  return weft_listed(r.scratch, offset, r.args->map.rails);
}

WEFT_INLINE void worker_step(rail_state r, int step) {
  const rails_task *a = r.args;
  piece p;
  if (a->task.in && has_piece(a, step, &p)) scatter(a, p, on_rails(r, inboxes_of(a, p) + own_cells(a, p)), p.slice);
  if (is_on_rail(r)) {
    if (has_piece(a, step - PACK_LAG, &p)) pack(r, p);
    if (a->two_hops && has_piece(a, step - RELAY_LAG, &p)) relay(r, p);
    if (has_sinks(a, a->map.domain) && has_piece(a, step - unpack_lag(a), &p)) unpack(r, p);
  }
  if (a->task.out && has_piece(a, step - gather_lag(a), &p))
    gather(a, p, on_rails(r, results_for(a, p, a->task.rank)), results_stride(a, p));
}

/* Sends come first and waits last, so that the network works during the domain's barrier. */
WEFT_INLINE bool control_step(rail_state r, int step) {
  const rails_task *a = r.args;
  int hops = is_on_rail(r) ? 1 + a->two_hops : 0;
  piece p;
  WEFT_ROLLED
  for (int hop = 0; hop < hops; hop++)
    if (has_piece(a, step - send_lag(hop), &p)) send_slots(r, p, hop);

  bool has_scattered = has_piece(a, step - 1, &p), has_unpacked = has_piece(a, step - 1 - unpack_lag(a), &p);
  if ((has_scattered || has_unpacked) && !weft_barrier_sync(weft_warp(), &a->task.barrier, weft_block_index()))
    return false;

  WEFT_ROLLED
  for (int hop = 0; hop < hops; hop++)
    if (has_piece(a, step - receive_lag(hop), &p) && !receive_slots(r, p, hop)) return false;
  return true;
}

WEFT_BOUNDED_KERNEL(weft_rails, BULK_THREADS, rails_task, args) {
  rail_state r = enter_rails(&args);
  bool ok = weft_turn_take_staging(r.turn);
  WEFT_ROLLED
  for (int step = 0; ok && step < args.task.pieces + gather_lag(&args); step++) {
    if (weft_is_steward()) ok = control_step(r, step);
    else worker_step(r, step);
    ok = weft_block_all(ok);
  }
  leave_rails(r, ok);
}

/* For small calls: one piece a block, whose cells travel within the domain as packets, so that no barrier is needed.
 * A block's packets are an inbox from the sources, another from the rails, and a notice that the hop is over. */
typedef enum inbox_kind { FROM_SOURCES, FROM_RAILS, FROM_FIRST_RAIL } inbox_kind;

WEFT_INLINE size_t packets_of(rail_state r, inbox_kind kind) {
  const rails_task *a = r.args;
  size_t cell = (size_t)weft_block_index() * (2 * a->inbox_cells + 1) + (size_t)kind * a->inbox_cells;
  return weft_turn_packets(r.turn) + 2 * cell * a->task.slice;
}

/* As the comm numbers it. */
WEFT_INLINE int member_on(const rails_task *a, int rail) {
  return a->task.head->members[rank_on_rail(rail, (int)weft_block_index(), a->map.rails, a->task.ranks)];
}

WEFT_INLINE int sender_of(const rails_task *a, inbox_kind kind, int cell) {
  if (kind == FROM_RAILS) return member_on(a, cell % a->map.rails);
  return weft_from_root(a->task.collective) ? a->task.root : a->task.head->members[cell / a->in_rows];
}

/* Turns an inbox of packets into plain cells. They are short, so the workers take all of them side by side. */
WEFT_INLINE bool receive_cells(rail_state r, piece p, inbox_kind kind) {
  const rails_task *a = r.args;
  const weft_packet16 *from = (const weft_packet16 *)((char *)a->task.head + packets_of(r, kind));
  uint64_t *to = (uint64_t *)((char *)a->task.head + inboxes_of(a, p));
  weft_wait_kind wait = kind == FROM_RAILS ? WEFT_WAIT_RELAYED : WEFT_WAIT_PACKET;
  int units = (int)(p.slice / 8), rails = a->map.rails;
  int cells = kind == FROM_RAILS ? a->out_rows * rails : sources_in(a, a->map.domain) * a->in_rows;
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < cells * units; i += (int)weft_movers()) {
    int cell = i / units, rail = kind == FROM_RAILS ? cell % rails : r.rail, sender = sender_of(a, kind, cell);
    bool has_data = (size_t)(i % units) * 8 < weft_slice_bytes(p.slice, p.bytes, rail);
    if (has_data && !weft_packet16_read_as(wait, a->task.watch, sender, &from[i], r.turn.flag, &to[i])) return false;
  }
  return true;
}

/* Gives each rank of the domain this rail's cells of its output. */
WEFT_INLINE void send_results(rail_state r, piece p) {
  const rails_task *a = r.args;
  int units = (int)((weft_slice_bytes(p.slice, p.bytes, r.rail) + 7) / 8);
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < r.turn.ranks * a->out_rows * units; i += (int)weft_movers()) {
    int unit = i % units, row = i / units % a->out_rows, sink = i / units / a->out_rows;
    if (weft_to_root(a->task.collective) && a->task.head->members[sink] != a->task.root) continue;
    const char *from = (char *)a->task.head + results_for(a, p, sink) + row * results_stride(a, p);
    char *to = r.turn.scratch[sink] + packets_of(r, FROM_RAILS) + 2 * p.slice * (row * a->map.rails + r.rail);
    weft_packet16_write((weft_packet16 *)to + unit, ((const uint64_t *)from)[unit], r.turn.flag);
  }
}

/* The first rail tells the domain that the other domains have made the same call. Even a rank that awaits no data must
 * hear that: for a barrier, and to report a mismatch. */
WEFT_INLINE bool share_end_of_hop(rail_state r) {
  const rails_task *a = r.args;
  weft_turn t = r.turn;
  size_t notice = packets_of(r, FROM_FIRST_RAIL);
  uint64_t unused;
  if (r.rail != 0)
    return weft_packet16_read_as(WEFT_WAIT_RELAYED, a->task.watch, member_on(a, 0),
                                 (const weft_packet16 *)((char *)a->task.head + notice), t.flag, &unused);
  WEFT_ROLLED
  for (int peer = (int)weft_warp().index; peer < t.ranks; peer += (int)weft_warp_size())
    if (peer != a->task.rank) weft_packet16_write((weft_packet16 *)(t.scratch[peer] + notice), 0, t.flag);
  return true;
}

/* The workers and the control warp take turns here, with a block's barrier between them. */
WEFT_INLINE bool network_hop(rail_state r, piece p) {
  bool is_worker = !weft_is_steward(), has_results = is_worker && has_sinks(r.args, r.args->map.domain);
  if (!weft_block_all(!is_worker || receive_cells(r, p, FROM_SOURCES))) return false;
  if (is_worker) pack(r, p);
  weft_block_sync();
  if (!is_worker) send_slots(r, p, FIRST_HOP);
  if (!weft_block_all(is_worker || receive_slots(r, p, FIRST_HOP))) return false;
  if (has_results) unpack(r, p);
  weft_block_sync();
  if (has_results) send_results(r, p);
  return true;
}

WEFT_INLINE void scatter_packets(rail_state r, piece p) {
  weft_operands cells = on_rails(r, packets_of(r, FROM_SOURCES) + 2 * own_cells(r.args, p));
  if (!weft_is_steward() && r.args->task.in) scatter(r.args, p, weft_as_packets(cells, r.turn.flag, 0), 2 * p.slice);
}

WEFT_INLINE bool gather_packets(rail_state r, piece p) {
  const rails_task *a = r.args;
  bool has_output = !weft_is_steward() && a->task.out;
  if (!weft_block_all(weft_is_steward() ? share_end_of_hop(r) : !has_output || receive_cells(r, p, FROM_RAILS)))
    return false;
  weft_operands cells = weft_strided((char *)a->task.head + inboxes_of(a, p), p.slice, a->map.rails);
  if (has_output) gather(a, p, cells, a->map.rails * p.slice);
  return true;
}

WEFT_BOUNDED_KERNEL(weft_rails_packets, BULK_THREADS, rails_task, args) {
  rail_state r = enter_rails(&args);
  piece p = {0, 0, 0, 0, 0};
  has_piece(&args, 0, &p); /* with none, the block still takes part with an empty one */
  scatter_packets(r, p);
  bool ok = weft_turn_take_staging(r.turn) && (!is_on_rail(r) || network_hop(r, p)) && gather_packets(r, p);
  leave_rails(r, ok);
}
