#include "tests/bench/timing.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

enum { TIMINGS = 5 };

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

/* The clock starts when an untimed replay ends, by which time the ranks are in step and the rest are queued. */
static double time_replays(weft_graph *graph, weft_stream stream, weft_event *in_step) {
  int replays = strcmp(weft_target(), "cpu") != 0 ? 4 : 1;
  check(weft_graph_launch(graph, stream));
  check(weft_graph_launch(graph, stream));
  check(weft_event_record(in_step, stream));
  for (int i = 0; i < replays; i++) check(weft_graph_launch(graph, stream));
  check(weft_event_synchronize(in_step));
  double start = microseconds();
  check(weft_stream_synchronize(stream));
  return (microseconds() - start) / replays;
}

static double time_graph(weft_bootstrap *bootstrap, weft_graph *graph, weft_stream stream) {
  int ranks = weft_bootstrap_ranks(bootstrap);
  double slowest[TIMINGS] = {0}, *all = calloc(ranks, sizeof *all);
  weft_event *in_step;
  check(weft_event_create(&in_step));
  check(weft_bootstrap_barrier(bootstrap));
  for (int i = 0; i < TIMINGS; i++) {
    double mine = time_replays(graph, stream, in_step);
    check(weft_bootstrap_allgather(bootstrap, &mine, all, sizeof mine));
    for (int r = 0; r < ranks; r++) slowest[i] = MAX(slowest[i], all[r]);
  }
  weft_event_destroy(in_step);
  free(all);
  qsort(slowest, TIMINGS, sizeof *slowest, ascending);
  return slowest[TIMINGS / 2];
}

double time_capture(weft_comm *comm, weft_stream stream) {
  weft_graph *graph;
  check(weft_graph_end(stream, &graph));
  double each = time_graph(weft_comm_bootstrap(comm), graph, stream);
  check(weft_comm_status(comm));
  weft_graph_destroy(graph);
  return each;
}
