/* Suspending a comm whose port channels have puts under way. */
#include <weft/elastic.h>
#include <weft/port.h>

#include "tests/runtime/rig.h"

enum { BYTES = 1 << 20 };

/* Only rank 0 sends, so rank 1 has nothing of its own to wait for. The second round uses the new backing. */
static void unflushed(rank *r) {
  rig g = rig_up(r, BYTES);
  weft_port *port;
  OK(weft_port_of(r->comm, &g.channel, &port));
  for (uint64_t round = 1; round <= 2; round++) {
    if (!r->index) {
      upload(r, g.memory + BYTES - 8, &round, 8);
      OK(weft_port_put(port, 0, 0, BYTES) ?: weft_port_signal(port));
    }
    OK(weft_comm_suspend(r->comm));
    FAILS(weft_port_put(port, 0, 0, 8), WEFT_INVALID, "the comm is suspended");
    OK(weft_comm_resume(r->comm));
    if (r->index) OK(weft_port_wait(port));
    EXPECT(word_at(r, g.memory + BYTES - 8) == round);
    meet(r);
  }
}

Test(suspension, delivers_the_puts_of_port_channels_first) { RUN_EACH_PORT(unflushed, 2, .processes = true); }
