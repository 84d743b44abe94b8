/* A capture in the vendor's global mode, which is PyTorch's default, forbids calls to every thread that has not left
 * that mode. One such call would fail, and spoil the graph. */
#include "runtime/gpu/vendor.h"
#include "tests/runtime/rig.h"

static weft_status synchronise(void *stream) { return weft_stream_synchronize(stream); }
static weft_status ignore(void *context, const weft_request *request) { return (void)context, (void)request, WEFT_OK; }

static void during_a_capture(rank *r) {
  rig g = rig_up(r, 16);
  weft_port *port;
  weft_proxy *proxy;
  weft_stream captured;
  GPU(Graph_t) graph;
  OK(weft_port_of(r->comm, &g.channel, &port));
  OK(weft_proxy_create(r->comm, &(weft_proxy_options){sizeof(weft_proxy_options), ignore, synchronise, r->stream},
                       &proxy));
  OK(weft_stream_create(&captured));
  upload(r, g.memory, &(uint64_t){42}, 8);

  EXPECT(GPU(StreamBeginCapture)(captured, GPU(StreamCaptureModeGlobal)) == GPU(Success));
  OK(weft_proxy_start(proxy));
  OK(weft_port_put(port, 8, 0, 8));
  OK(weft_port_signal(port));
  OK(weft_port_wait(port));
  EXPECT(GPU(StreamEndCapture)(captured, &graph) == GPU(Success) && GPU(GraphDestroy)(graph) == GPU(Success));

  EXPECT(word_at(r, g.memory + 8) == 42);
  weft_stream_destroy(captured);
  weft_proxy_destroy(proxy);
}

Test(proxy, stays_out_of_a_global_capture) { RUN_EACH_PORT(during_a_capture, 1); }
