/* A domain that spans machines, whose ranks share device memory but not host memory. */
#include "tests/harness/ranks.h"
#include "tests/set_up/failing_calls.h"

static void host_window(rank *r) {
  int peer = 1 - r->index;
  weft_window *window;
  weft_channel channel;
  weft_barrier barrier;
  weft_port *port;
  leave_the_machine();
  FAILS(weft_window_alloc(r->comm, 4096, &window), WEFT_UNSUPPORTED, "another machine"); /* no fabric handles here */
  OK(weft_window_alloc_host(r->comm, 4096, &window));
  EXPECT(weft_comm_topology(r->comm)->domains == 1 && !weft_window_span(window, peer).base);
  FAILS(weft_barrier_place(window, 0, 1, &barrier), WEFT_INVALID, "part of the window has 0");
  weft_channel_options by_memory = {sizeof by_memory, WEFT_TRANSPORT_MEMORY};
  FAILS(weft_channels_create_with(window, 1, &peer, &by_memory, &channel), WEFT_UNSUPPORTED, "within a machine");

  int *words = weft_window_local(window);
  words[0] = 100 + r->index;
  OK(weft_channels_create(window, 1, &peer, &channel));
  OK(weft_port_of(r->comm, &channel, &port));
  OK(weft_port_put(port, sizeof *words, 0, sizeof *words));
  OK(weft_port_signal(port));
  OK(weft_port_wait(port));
  EXPECT(words[1] == 100 + peer);
}

Test(a_domain_that_spans_machines, reaches_host_windows_by_the_network) {
  RUN(host_window, 2, .processes = true, .settings = {"WEFT_NETWORK=tcp"});
}
