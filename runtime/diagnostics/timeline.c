#include "runtime/diagnostics/timeline.h"

#include <stdatomic.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/trace.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/timeline_events.h"
#include "runtime/diagnostics/timeline_file.h"
#include "runtime/state/comm.h"

enum {
  MOST_SLICES = 1 << 17, /* between two writes */
  WRITE_MS = 100,
  NAP_US = 50,
  DRIFT = 10000, /* the device's clock may lose one part in this many */
};

struct weft_timeline {
  int rank, fd;
  int64_t shift_ns; /* from weft_now_ns to the file's time */
  weft_event_writer writer;
  weft_mapping *tracer, *ring;
  uint64_t taken; /* from the ring */
  uint32_t ticks_per_ms;
  int64_t lag_ns, lag_at_ns; /* from the device's clock to the host's, as last learned */
  pthread_t thread;
  atomic_bool running;
  bool warned;

  pthread_mutex_t lock;      /* for the rest */
  weft_slice *slices, *full; /* they change places at each write */
  uint32_t count;
  uint64_t lost;
};

void weft_timeline_add(weft_timeline *t, weft_slice slice) {
  pthread_mutex_lock(&t->lock);
  if (t->count < MOST_SLICES) t->slices[t->count++] = slice;
  else t->lost++;
  pthread_mutex_unlock(&t->lock);
}

weft_range weft_range_begin(const weft_comm *comm, const char *name) {
  weft_timeline *timeline = comm ? comm->timeline : NULL;
  weft_gpu_range_push(name);
  return (weft_range){timeline, name, timeline ? weft_now_ns() : 0};
}

void weft_range_end(const weft_range *range) {
  weft_gpu_range_pop();
  if (range->timeline)
    weft_timeline_add(range->timeline,
                      (weft_slice){WEFT_TRACK_CALLS, range->start_ns, weft_now_ns(), range->name, gettid()});
}

static int64_t ns_of(const weft_timeline *t, uint64_t ticks) {
  return (int64_t)((unsigned __int128)ticks * 1000000 / t->ticks_per_ms);
}

/* No wait is seen before it has ended, so the one that is seen soonest tells best how the clocks differ. */
static void learn_lag(weft_timeline *t, int64_t device_ns) {
  int64_t now = weft_now_ns(), lag = now - device_ns;
  t->lag_ns = t->lag_at_ns ? MIN(lag, t->lag_ns + (now - t->lag_at_ns) / DRIFT) : lag;
  t->lag_at_ns = now;
}

static void add_wait(weft_timeline *t, const uint32_t halves[6]) {
  int64_t end = ns_of(t, halves[0] | (uint64_t)halves[1] << 32);
  int64_t lasted = ns_of(t, halves[2]) + halves[3] * INT64_C(1000000);
  learn_lag(t, end);
  weft_timeline_add(
      t, (weft_slice){WEFT_TRACK_WAITS, end - lasted, end, .thread = (int32_t)(halves[4] >> 6 & 1023),
                      .peer = (int32_t)(halves[4] >> 16), .kind = (int32_t)(halves[4] & 63), .source = halves[5]});
}

static void count_lost(weft_timeline *t, uint64_t slices) {
  pthread_mutex_lock(&t->lock);
  t->lost += slices;
  pthread_mutex_unlock(&t->lock);
}

/* Takes the ring's next wait, or counts it as lost if a later lap has overwritten it. Returns false if it is not
 * there. */
static bool take_wait(weft_timeline *t) {
  const weft_traced_wait *wait = (const weft_traced_wait *)t->ring->region.host + t->taken % WEFT_TRACE_WAITS;
  uint32_t halves[6];
  bool whole = true, overwritten = false;
  for (int i = 0; i < 6; i++) {
    uint64_t packet = __atomic_load_n(&wait->packets[i], __ATOMIC_RELAXED);
    int32_t ahead = packet ? (int32_t)(((uint32_t)(packet >> 32) - (uint32_t)t->taken) << 1) : -1;
    halves[i] = (uint32_t)packet;
    whole &= ahead == 0;
    overwritten |= ahead > 0;
  }
  if (whole) add_wait(t, halves);
  if (overwritten) count_lost(t, 1);
  t->taken += whole || overwritten;
  return whole || overwritten;
}

static void take_waits(weft_timeline *t) {
  for (int i = 0; i < WEFT_TRACE_WAITS && take_wait(t); i++) {
  }
}

/* With a `page`, it first names the rank. */
static weft_status write_slices(weft_timeline *t, const weft_status_page *page, const weft_slice *slices,
                                uint32_t count, uint64_t lost) {
  WEFT_SCOPED char *text = NULL;
  size_t bytes;
  WEFT_ENSURE(t->writer.out = open_memstream(&text, &bytes), "write a timeline");
  if (page) weft_events_introduce(&t->writer, page);
  for (const weft_slice *s = slices; s < slices + count; s++)
    weft_events_write(&t->writer, s, t->shift_ns + (s->track == WEFT_TRACK_WAITS ? t->lag_ns : 0));
  if (lost) weft_events_mark_loss(&t->writer, lost, weft_now_ns() + t->shift_ns);
  WEFT_ENSURE(fclose(t->writer.out) == 0, "write a timeline");
  return weft_timeline_file_add(t->fd, text, bytes);
}

/* A timeline that cannot be written is no reason to fail the job. A later write may still say how much is missing. */
static void write_or_warn(weft_timeline *t, bool last) {
  pthread_mutex_lock(&t->lock);
  weft_slice *slices = t->slices;
  uint32_t count = t->count;
  uint64_t lost = t->lost;
  t->slices = t->full, t->full = slices;
  t->count = t->lost = 0;
  pthread_mutex_unlock(&t->lock);
  if ((!count && !lost) || write_slices(t, NULL, slices, count, lost) == WEFT_OK) return;
  if (!last) count_lost(t, count + lost);
  if (!t->warned) weft_log(WEFT_LOG_ALWAYS, "rank %d loses a part of its timeline: %s", t->rank, weft_last_error());
  t->warned = true;
}

static void *collect(void *argument) {
  weft_timeline *t = argument;
  while (t->running) {
    for (int64_t end = weft_deadline(WRITE_MS); t->running && weft_now_ms() < end; usleep(NAP_US)) take_waits(t);
    write_or_warn(t, false);
  }
  return NULL;
}

static weft_status make_tracer(const weft_comm *comm, weft_timeline *t) {
  WEFT_TRY(weft_mapping_alloc(WEFT_TRACE_WAITS * sizeof(weft_traced_wait), true, &t->ring));
  WEFT_TRY(weft_mapping_alloc(sizeof(weft_tracer), false, &t->tracer));
  weft_tracer tracer = {(weft_traced_wait *)t->ring->region.base};
  return weft_comm_copy(comm, t->tracer->region.base, &tracer, sizeof tracer);
}

weft_status weft_timeline_start(weft_comm *comm, weft_tracer **tracer) {
  const char *path = weft_setting("WEFT_TRACE");
  if (!path) return WEFT_OK;
  weft_timeline *t = comm->timeline = malloc(sizeof *t);
  WEFT_ENSURE(t, "make a timeline");
  *t = (weft_timeline){comm->rank,
                       -1,
                       .ticks_per_ms = weft_gpu_ticks_per_ms(comm->device),
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .slices = malloc(MOST_SLICES * sizeof *t->slices),
                       .full = malloc(MOST_SLICES * sizeof *t->full)};
  WEFT_ENSURE(t->slices && t->full, "make a timeline");
  int64_t origin_ns;
  WEFT_TRY(weft_timeline_file_open(path, &t->fd, &origin_ns));
  t->shift_ns = weft_time_of_day_ns() - origin_ns - weft_now_ns();
  WEFT_TRY(write_slices(t, comm->page, t->slices, 0, 0));
  WEFT_TRY(make_tracer(comm, t));
  *tracer = (weft_tracer *)t->tracer->region.base;
  t->running = true;
  weft_status status = weft_thread_start(&t->thread, collect, t);
  if (status != WEFT_OK) t->running = false;
  return status;
}

void weft_timeline_finish(weft_timeline *t) {
  if (!t || !t->ring) return;
  if (atomic_exchange(&t->running, false)) pthread_join(t->thread, NULL);
  take_waits(t);
  write_or_warn(t, true);
}

void weft_timeline_destroy(weft_timeline *t) {
  if (!t) return;
  weft_timeline_finish(t);
  weft_fd_close(t->fd);
  weft_mapping_release(t->tracer);
  weft_mapping_release(t->ring);
  free(t->slices);
  free(t->full);
  free(t);
}
