/* Channels outlast a suspension, over every transport. */
#include <weft/elastic.h>

#include "tests/runtime/rig.h"

enum { BYTES = 1 << 18 };

/* The put is not flushed, so it may be under way when the suspension begins; its signal is taken afterwards. */
static void under_way(rank *r) {
  rig g = rig_up(r, 2 * (size_t)BYTES);
  weft_port *port = NULL;
  if (g.channel.fifo) OK(weft_port_of(r->comm, &g.channel, &port));
  for (int round = 1; round < 3; round++) {
    OK(weft_memset(g.memory, 16 * round + r->index, BYTES, r->stream) ?: weft_stream_synchronize(r->stream));
    if (port) OK(weft_port_put(port, BYTES, 0, BYTES));
    else upload(r, g.channel.remote + BYTES, g.memory, BYTES);
    EXPECT(!PERFORM(&g, THREAD, SIGNAL));
    OK(weft_comm_suspend(r->comm));
    if (port) FAILS(weft_port_put(port, BYTES, 0, 8), WEFT_INVALID, "the comm is suspended");
    OK(weft_comm_resume(r->comm));
    EXPECT(!PERFORM(&g, THREAD, WAIT));
    EXPECT(word_at(r, g.memory + 2L * BYTES - 8) == UINT64_C(0x0101010101010101) * (16 * round + 1 - r->index));
    /* The order from this read to the next put leads through another process, where ThreadSanitizer cannot follow it.
     * This call takes the proxy's lock, which it can. */
    if (port) OK(weft_port_of(r->comm, &g.channel, &port));
    meet(r);
  }
}

Test(suspension, delivers_what_channels_have_under_way_and_keeps_them) {
  RUN_EACH(under_way, 2);
  if (on_cpu()) RUN_EACH(under_way, 2, .processes = true);
}
