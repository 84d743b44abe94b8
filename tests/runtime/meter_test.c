/* The CPU target's count of remote bytes, held against kernels whose traffic is known. */
#include <string.h>
#include <weft/lanes.h>

#include "tests/harness/traffic.h"
#include "tests/runtime/meter_kernels.h"
#include "tests/runtime/rig.h"

enum { WINDOW = 1 << 16, FAR = WINDOW / 2 };

static void expect_flow(meter *m, int peer, flow wanted, uint64_t multicast_stored, uint64_t multicast_loaded) {
  traffic t = stop_meter(m);
  EXPECT_THAT(!memcmp(&t.all, &wanted, sizeof wanted) && !memcmp(&t.with[peer], &wanted, sizeof wanted) &&
                  t.multicast_stored == multicast_stored && t.multicast_loaded == multicast_loaded,
              "stored %lu, loaded %lu, put %lu and got %lu, not %lu, %lu, %lu and %lu; by multicast %lu and %lu, not "
              "%lu and %lu",
              t.all.stored, t.all.loaded, t.all.put, t.all.got, wanted.stored, wanted.loaded, wanted.put, wanted.got,
              t.multicast_stored, t.multicast_loaded, multicast_stored, multicast_loaded);
}

/* Both ranks move data at once, and each its own amount. Sizes and offsets take in whole units, tails and neither. */
static void on_a_channel(rank *r) {
  rig g = rig_up(r, WINDOW);
  bool port = !g.channel.remote;
  uint64_t seed = r->index;
  for (uint32_t round = 1; round <= 12; round++) {
    size_t out = draw(&seed, 4000), in = draw(&seed, 4000), askew = round % 2 ? 0 : draw(&seed, 16),
           packed = 50 * round + 1;
    team who = (team)(round % (port ? GRID : GRID + 1)); /* on a port channel a grid is no group */
    meter *m = start_meter(r);
    PERFORM(&g, who, PUT, 8192 + askew, 0, out);
    PERFORM(&g, who, GET, 16384, askew, in);
    PERFORM(&g, BLOCK, PUT_PACKETS, FAR, 0, packed, round);
    EXPECT(!PERFORM(&g, BLOCK, TAKE_PACKETS, 24576, FAR, packed, round));
    PERFORM(&g, BLOCK, SIGNAL);
    EXPECT(!PERFORM(&g, BLOCK, WAIT) && !PERFORM(&g, BLOCK, FLUSH));
    flow wanted = port ? (flow){.put = out + packed, .got = in} : (flow){out + (packed + 7) / 8 * 16, in};
    expect_flow(m, 1 - r->index, wanted, 0, 0);
    meet(r);
  }
}

Test(meter, counts_a_channels_data_but_not_its_signals_or_polling) {
  RUN(on_a_channel, 2);
  RUN(on_a_channel, 2, .processes = true);
  RUN(on_a_channel, 2, .domains = "01");
}

static void by_other_means(rank *r) {
  rig g = rig_up(r, WINDOW);
  means_args args;
  args.peer = make_channel(g.window, r->index == 1 ? 1 : 2 - r->index);
  OK(weft_switch_create(g.window, &args.all));
  for (args.by = BULK_PUT; args.by <= SWITCH_ADD && r->index == 0; args.by++) {
    for (args.bytes = 4096; args.bytes <= 4104; args.bytes += 4) {
      meter *m = start_meter(r);
      run(&g, &move_by_other_means, 1, &args);
      size_t bytes = args.bytes, whole_units = (bytes + 15) / 16 * 16; /* a switch reduces no less */
      expect_flow(m, 2, (flow){args.by == BULK_PUT ? bytes : 0, args.by == BULK_GET ? bytes : 0},
                  args.by == SWITCH_PUT || args.by == SWITCH_ADD ? bytes : 0,
                  args.by == SWITCH_REDUCE ? whole_units : 0);
    }
  }
}

Test(meter, counts_bulk_copies_and_each_multicast_access_once) { RUN(by_other_means, 3); }

static void between_two_points(rank *r) {
  rig g = rig_up(r, WINDOW);
  weft_graph *graph;
  act_args put = {g.channel, g.found, BLOCK, PUT, FAR, 0, 100};
  OK(weft_graph_begin(r->stream));
  launch(&g, &act, 1, &put);
  OK(weft_graph_end(r->stream, &graph));
  OK(weft_graph_launch(graph, r->stream));
  meter *m = start_meter(r);
  for (int i = 0; i < 3; i++) OK(weft_graph_launch(graph, r->stream));
  expect_flow(m, 1 - r->index, (flow){.stored = 300}, 0, 0);
  run(&g, &act, 1, &put); /* the meter has been freed */
  weft_graph_destroy(graph);
  FAILS(weft_stream_observe(NULL, NULL), WEFT_INVALID, "not NULL");
  FAILS(weft_stream_observe(r->stream, &(weft_observer){0}), WEFT_INVALID, "a function");
}

Test(meter, counts_replays_of_a_graph_between_start_and_stop) { RUN(between_two_points, 2); }
