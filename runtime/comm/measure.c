#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/measure.h>

#include "runtime/base/process.h"

enum { MOST_TIMINGS = 64 };

/* A graph with its event, or else a function. */
typedef struct work {
  weft_stream stream;
  weft_graph *graph;
  weft_event *in_step;
  weft_queue_fn *queue;
  void *context;
} work;

/* The clock starts when an untimed replay ends, by which time the ranks are in step and the rest are queued. */
static weft_status start_graph(const work *w, int replays, int64_t *start) {
  WEFT_TRY(weft_graph_launch(w->graph, w->stream));
  WEFT_TRY(weft_graph_launch(w->graph, w->stream));
  WEFT_TRY(weft_event_record(w->in_step, w->stream));
  for (int i = 0; i < replays; i++) WEFT_TRY(weft_graph_launch(w->graph, w->stream));
  WEFT_TRY(weft_event_synchronize(w->in_step));
  return *start = weft_now_ns(), WEFT_OK;
}

/* Here too an untimed call brings the ranks into step, but the rest are queued by the clock. */
static weft_status start_eagerly(const work *w, int replays, int64_t *start) {
  WEFT_TRY(w->queue(w->context, w->stream));
  WEFT_TRY(weft_stream_synchronize(w->stream));
  *start = weft_now_ns();
  for (int i = 0; i < replays; i++) WEFT_TRY(w->queue(w->context, w->stream));
  return WEFT_OK;
}

static weft_status time_replays(const work *w, int replays, double *each) {
  int64_t start;
  WEFT_TRY(w->queue ? start_eagerly(w, replays, &start) : start_graph(w, replays, &start));
  WEFT_TRY(weft_stream_synchronize(w->stream));
  *each = (double)(weft_now_ns() - start) / 1e3 / replays;
  return WEFT_OK;
}

/* `all` has room for every rank's timings. */
static weft_status take_timings(weft_comm *comm, const work *w, weft_timing_options options, double *all,
                                weft_timing *timing) {
  double times[MOST_TIMINGS];
  int count = options.timings;
  for (int i = 0; i < count; i++) {
    weft_status status = time_replays(w, options.replays, &times[i]);
    if (status != WEFT_OK) return weft_comm_abort(comm), status; /* the others' kernels may be waiting for these */
  }
  WEFT_TRY(weft_comm_status(comm));
  WEFT_TRY(weft_bootstrap_allgather(weft_comm_bootstrap(comm), times, all, count * sizeof *times));
  for (int r = 0; r < weft_comm_ranks(comm); r++)
    for (int i = 0; i < count; i++) times[i] = MAX(times[i], all[r * count + i]);
  weft_sort(times, count);
  *timing = (weft_timing){times[count / 2], times[0], times[count - 1]};
  return WEFT_OK;
}

static weft_status read_timing_options(const weft_timing_options *given, weft_timing_options *options) {
  WEFT_TRY(weft_options_read(given, options, sizeof *options));
  WEFT_REQUIRE(options->timings >= 0 && options->timings <= MOST_TIMINGS && options->replays >= 0,
               "cannot take %d timings of %d replays; ask for up to %d timings, and give 0 for a default",
               options->timings, options->replays, MOST_TIMINGS);
  if (!options->timings) options->timings = 5;
  if (!options->replays) options->replays = strcmp(weft_target(), "cpu") != 0 ? 4 : 1;
  return WEFT_OK;
}

static weft_status time_if_all_are_ready(weft_comm *comm, const work *w, weft_status ready,
                                         const weft_timing_options *given, weft_timing *timing) {
  weft_timing_options options = {0};
  WEFT_SCOPED double *all = calloc(weft_comm_ranks(comm), MOST_TIMINGS * sizeof *all);
  if (ready == WEFT_OK) ready = read_timing_options(given, &options);
  if (ready == WEFT_OK && !all) ready = weft_not_ok(weft_system_error("time some work"));
  WEFT_TRY(weft_vote(weft_comm_bootstrap(comm), ready));
  return take_timings(comm, w, options, all, timing);
}

weft_status weft_time_capture(weft_comm *comm, weft_stream stream, weft_status queued,
                              const weft_timing_options *options, weft_timing *timing) {
  WEFT_REQUIRE(comm && timing, "weft_time_capture needs a comm and a place for the timing");
  work w = {stream};
  weft_status ready = weft_graph_end(stream, &w.graph);
  if (ready == WEFT_OK) ready = queued;
  if (ready == WEFT_OK) ready = weft_event_create(&w.in_step);
  weft_status status = time_if_all_are_ready(comm, &w, ready, options, timing);
  weft_event_destroy(w.in_step);
  weft_graph_destroy(w.graph);
  return status;
}

weft_status weft_time_eagerly(weft_comm *comm, weft_stream stream, weft_queue_fn *queue, void *context,
                              const weft_timing_options *options, weft_timing *timing) {
  WEFT_REQUIRE(comm && queue && timing, "weft_time_eagerly needs a comm, a function and a place for the timing");
  work w = {stream, .queue = queue, .context = context};
  return time_if_all_are_ready(comm, &w, queue(context, stream), options, timing);
}

static const char units[] = "KMG";

weft_status weft_size_read(const char *text, size_t *bytes) {
  WEFT_REQUIRE(text && bytes, "weft_size_read needs a text and a place for the size");
  char *end;
  size_t number = strtoull(text, &end, 10);
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL, *rest = end + !!unit;
  int shift = unit ? 10 * (int)(unit - units + 1) : 0;
  WEFT_REQUIRE(isdigit((unsigned char)*text) && (!*rest || !strcasecmp(rest, "B") || (unit && !strcasecmp(rest, "iB"))),
               "\"%s\" is not a size; give a whole number of bytes, which may end in K, M or G", text);
  WEFT_REQUIRE(number <= (size_t)1 << (56 - shift), "\"%s\" is more than any memory holds", text);
  *bytes = number << shift;
  return WEFT_OK;
}

weft_size_text weft_size_write(size_t bytes) {
  weft_size_text size;
  int steps = 0;
  for (; bytes && bytes % 1024 == 0 && units[steps]; bytes /= 1024) steps++;
  snprintf(size.text, sizeof size.text, "%zu%.*s", bytes, steps > 0, &units[MAX(steps - 1, 0)]);
  return size;
}
