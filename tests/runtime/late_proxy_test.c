/* What must wait for a peer's proxy. That is seldom late enough to show, so rank 0 holds its own back. */
#include "runtime/proxy/state.h"
#include "tests/runtime/rig.h"

static rig rig_up_and_hold(rank *r) {
  rig g = rig_up(r, 64);
  upload(r, g.memory, &(uint64_t){10 + r->index}, 8);
  if (r->index == 0) weft_ports_lock(r->comm->ports);
  meet(r);
  return g;
}

/* Time for whatever does not wait to happen. */
static void linger(void) { sleep_ms(is_small() ? 300 : 100); }

/* The copy engine and an adapter can signal without the host, which is the one to write packets. */
static void signal_after_packets(rank *r) {
  rig g = rig_up_and_hold(r);
  if (r->index == 1) PERFORM(&g, THREAD, PUT_PACKETS, 16, 0, 8, 7), PERFORM(&g, THREAD, SIGNAL);
  meet(r);
  if (r->index == 1) return;
  linger();
  EXPECT(PERFORM(&g, THREAD, POLL) == 1);
  weft_ports_unlock(r->comm->ports);
  EXPECT(!PERFORM(&g, THREAD, WAIT));
  EXPECT(!PERFORM(&g, THREAD, FLUSH)); /* ThreadSanitizer sees no order that goes by way of another process */
  EXPECT(word_at(r, g.memory + 16) == (UINT64_C(7) << 32 | 11));
}

Test(late_proxy, keeps_a_signal_behind_packets) { RUN_EACH_PORT(signal_after_packets, 2, .processes = true); }

static bool has_work_items(const weft_ports *ports) {
  weft_ports_lock(ports);
  bool any = ports->work_items;
  weft_ports_unlock(ports);
  return any;
}

/* The signal must not even set out: RDMA would let it overtake, and the peer may leave as soon as it has it. */
static void signal_after_a_get(rank *r) {
  rig g = rig_up_and_hold(r);
  if (r->index == 1) {
    weft_port *port;
    OK(weft_port_of(r->comm, &g.channel, &port));
    OK(weft_port_get(port, 8, 0, 8));
    OK(weft_port_signal(port));
    linger();
    EXPECT(has_work_items(r->comm->ports));
  }
  meet(r);
  if (r->index == 0) weft_ports_unlock(r->comm->ports);
  EXPECT(!PERFORM(&g, THREAD, r->index ? FLUSH : WAIT) && word_at(r, g.memory + 8) == (r->index ? 10 : 0));
}

/* Only over TCP does every get need the peer's host. */
Test(late_proxy, keeps_a_signal_behind_a_get) {
  RUN(signal_after_a_get, 2, .processes = true, .settings = {"WEFT_TEST_WAY=tcp:host"});
  RUN(signal_after_a_get, 2, .processes = true, .settings = {"WEFT_TEST_WAY=tcp", "WEFT_STAGE=1"});
}

/* An adapter takes a signal before its host has counted it. If that were enough for the sender, the window could be
 * gone by then, and the signal fail the comm or count for the next channel with that number. */
static void trim_after_a_signal(rank *r) {
  rig g = rig_up_and_hold(r);
  if (r->index == 1) PERFORM(&g, THREAD, SIGNAL);
  meet(r);
  if (r->index == 1) {
    weft_window_destroy(g.window);
    OK(weft_comm_trim(r->comm));
    r->board->flag = 1;
    return;
  }
  linger();
  EXPECT(!r->board->flag);
  weft_ports_unlock(r->comm->ports);
  await_flag(r, 1);
  EXPECT(!PERFORM(&g, THREAD, POLL));
}

Test(late_proxy, keeps_a_window_until_its_signals_are_counted) {
  RUN_EACH_PORT(trim_after_a_signal, 2, .processes = true);
}
