/* Any call may follow any other at once, and a barrier holds every rank. */
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/fixture.h"
#include "tests/collectives/kernels.h"

enum { CALLS = 60 };

/* Each call has buffers of its own, so all can be queued before any is checked. Ranks then get ahead of each other. */
static void mixed_calls(rank *r) {
  size_t largest = on_cpu() ? 1 << 14 : 1 << 20, room = largest + (size_t)4 * GUARD_BYTES;
  fixture whole = set_up(r, CALLS * room, (weft_coll_options){0}), own[CALLS];
  trial calls[CALLS];
  uint64_t seed = r->count;
  for (int round = 0; round < (SANITIZED ? 2 : 6); round++) {
    for (int i = 0; i < CALLS; i++) {
      own[i] = whole;
      for (memory m = PLAIN; m < MEMORIES; m++) own[i].memories[m] += i * room;
      weft_collective collective = draw(&seed, 3) ? draw(&seed, WEFT_COLLECTIVES) : WEFT_ALLREDUCE;
      memory m = draw(&seed, 3) ? PLAIN : WINDOW;
      calls[i] = (trial){largest / r->count / 16 * 4 >> draw(&seed, 2),
                         WEFT_F32,
                         .algorithm = nth_algorithm(&whole, collective, draw(&seed, 420)),
                         .blocks = (int)draw(&seed, 3),
                         .in = m,
                         .out = m,
                         .seed = seed,
                         .collective = collective,
                         .root = (int)draw(&seed, r->count)};
      if (weft_comm_topology(r->comm)->domains == 1 && collective != WEFT_BARRIER && draw(&seed, 2))
        calls[i].algorithm = "staged";
      prepare(&own[i], &calls[i]);
    }
    weft_graph *graph = NULL;
    if (round % 2) OK(weft_graph_begin(r->stream));
    for (int i = 0; i < CALLS; i++) OK(start(&own[i], &calls[i], r->stream));
    if (round % 2) OK(weft_graph_end(r->stream, &graph));
    for (int replay = 0; graph && replay < 2; replay++) OK(weft_graph_launch(graph, r->stream));
    for (int i = 0; i < CALLS; i++) verify(&own[i], &calls[i]);
    weft_graph_destroy(graph);
  }
  tear_down(&whole);
}

Test(changing_algorithm, within_a_domain) {
  for (int ranks = 2; ranks <= 4; ranks++) RUN(mixed_calls, ranks, .settings = {"WEFT_CPU_JITTER_US=200"});
}

Test(changing_algorithm, across_domains) {
  RUN(mixed_calls, 5, .domains = "00112", .settings = {"WEFT_CPU_JITTER_US=200"});
}

static void each_comes_late(rank *r) {
  fixture f = set_up(r, 64, (weft_coll_options){0});
  FOR_EACH_ALGORITHM_OF(f, WEFT_BARRIER) {
    for (int late = 0; late < r->count; late++) {
      int turn = algorithm_index * r->count + late;
      if (r->index == late) sleep_ms(50), r->board->flag = turn + 1;
      OK(weft_coll_barrier(f.coll, r->stream, &(weft_call_options){sizeof(weft_call_options), algorithm}));
      OK(weft_stream_synchronize(r->stream));
      EXPECT_THAT(r->board->flag > turn, "by %s, this rank did not wait for rank %d", algorithm, late);
    }
  }
  tear_down(&f);
}

Test(barrier, waits_for_every_rank) {
  RUN(each_comes_late, 3);
  RUN(each_comes_late, 4, .domains = "0001");
}

/* Rank 3 starts only when the others have filled their queues, or have had time to get stuck trying. */
static void behind_a_full_queue(rank *r) {
  fixture f = set_up(r, 4 << 20, (weft_coll_options){0});
  static char pageable[4096];
  trial t = {1 << 20, WEFT_F32};
  prepare(&f, &t);
  OK(weft_kernel_load(&linger, 1, NULL));
  meet(r);
  if (r->index == 3) sleep_ms(300);
  OK(start(&f, &t, r->stream));
  for (int i = 0; i < 2000; i++)
    OK(weft_launch(&linger, (weft_shape){1, 1}, &(linger_args){weft_comm_watch(r->comm)}, r->stream));
  OK(weft_memcpy(pageable, f.memories[WINDOW], sizeof pageable, NULL));
  verify(&f, &t);
  tear_down(&f);
}

Test(a_proxy_stuck_in_the_gpu_runtime, not_by_a_collective_with_one_hardware_queue_full_of_launches) {
  RUN(behind_a_full_queue, 4, .processes = true, .domains = "0011", .settings = {"CUDA_DEVICE_MAX_CONNECTIONS=1"});
}
