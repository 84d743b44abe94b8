/* Streams, events and graphs on the CPU target. A stream is a queue with a thread, and a graph a saved queue. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/interrupt.h"
#include "runtime/gpu/cpu/device.h"

/* One recording of an event, or a hold on a graph. */
typedef struct marker {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  bool passed;
  atomic_int holds;
  void (*release)(void *context); /* when the last hold goes, unless NULL */
  void *context;
} marker;

struct weft_event {
  pthread_mutex_t lock; /* between a recording and weft_event_has_passed */
  marker *latest;
};

typedef struct task {
  enum { LAUNCH, COPY, FILL, RECORD, WAIT, HOLD } kind;
  struct task *next;
  const weft_kernel *kernel;
  weft_shape shape;
  weft_cpu_settings settings;
  void *to;
  const void *from;
  size_t bytes;
  int byte;
  marker *marker;
  _Alignas(16) char args[];
} task;

struct weft_graph {
  task *first, *last;
};

typedef struct queue {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  pthread_t thread;
  uint64_t process;
  weft_graph tasks; /* the first stays listed until it has run */
  bool closing;
  weft_status status; /* of the first task to fail since the stream was last synchronised */
  char message[WEFT_MESSAGE_BYTES];
  weft_graph *capture;
  uint64_t capture_id;
  weft_observer observer;
} queue;

static void release_marker(marker *m) {
  if (!m || --m->holds) return;
  if (m->release) m->release(m->context);
  free(m);
}

static void pass_marker(marker *m, bool record) {
  pthread_mutex_lock(&m->lock);
  m->passed |= record;
  pthread_cond_broadcast(&m->changed);
  while (!m->passed) pthread_cond_wait(&m->changed, &m->lock);
  pthread_mutex_unlock(&m->lock);
}

/* A kernel may be polling a single word, as it can on a GPU. */
static void copy_bytes(void *to, const void *from, size_t bytes) {
  if (bytes == sizeof(uint64_t) && ((uintptr_t)to | (uintptr_t)from) % sizeof(uint64_t) == 0)
    __atomic_store_n((uint64_t *)to, *(const uint64_t *)from, __ATOMIC_RELEASE);
  else if (bytes) memmove(to, from, bytes);
}

static weft_status run_task(const task *t, const void *args, weft_thread_pool **pool) {
  if (t->kind == LAUNCH) return weft_thread_pool_run(pool, t->kernel, t->shape, args, t->settings);
  if (t->kind == COPY) copy_bytes(t->to, t->from, t->bytes);
  if (t->kind == FILL && t->bytes) memset(t->to, t->byte, t->bytes);
  if (t->kind == RECORD || t->kind == WAIT) pass_marker(t->marker, t->kind == RECORD);
  return WEFT_OK;
}

static void *serve(void *argument) {
  queue *q = argument;
  weft_thread_pool *pool = NULL;
  pthread_mutex_lock(&q->lock);
  while (q->tasks.first || !q->closing) {
    task *t = q->tasks.first;
    if (!t) {
      pthread_cond_wait(&q->changed, &q->lock);
      continue;
    }
    t->settings.observer = q->observer.notice ? &q->observer : NULL;
    pthread_mutex_unlock(&q->lock);
    weft_status status = run_task(t, t->args, &pool);
    pthread_mutex_lock(&q->lock);
    if (status != WEFT_OK && q->status == WEFT_OK) {
      q->status = status;
      snprintf(q->message, sizeof q->message, "%s", weft_last_error());
    }
    if (!(q->tasks.first = t->next)) pthread_cond_broadcast(&q->changed);
    release_marker(t->marker);
    free(t);
  }
  pthread_mutex_unlock(&q->lock);
  weft_thread_pool_destroy(pool);
  return NULL;
}

/* The NULL stream is the calling thread, which gets a thread pool for as long as it lives. */
static pthread_once_t pool_once = PTHREAD_ONCE_INIT;
static pthread_key_t pool_key;

static void destroy_pool(void *pool) { weft_thread_pool_destroy(pool); }
static void forget_pool_in_child(void) { pthread_setspecific(pool_key, NULL); }

static void make_pool_key(void) {
  pthread_key_create(&pool_key, destroy_pool);
  pthread_atfork(NULL, NULL, forget_pool_in_child);
}

static weft_status submit(weft_stream stream, const task *t, const void *args) {
  queue *q = stream;
  if (!q) {
    pthread_once(&pool_once, make_pool_key);
    weft_thread_pool *pool = pthread_getspecific(pool_key);
    weft_status status = run_task(t, args, &pool);
    pthread_setspecific(pool_key, pool);
    return status;
  }
  WEFT_REQUIRE(q->process == weft_process_id(),
               "the stream was made by another copy of weft, or before a fork; on the CPU target, pass NULL instead");
  size_t args_bytes = t->kind == LAUNCH ? t->kernel->args_bytes : 0;
  task *copy = malloc(sizeof *copy + args_bytes);
  WEFT_ENSURE(copy, "queue work");
  *copy = *t;
  copy->next = NULL;
  if (args_bytes) memcpy(copy->args, args, args_bytes);
  if (copy->marker) copy->marker->holds++;
  pthread_mutex_lock(&q->lock);
  weft_graph *list = q->capture ? q->capture : &q->tasks;
  *(list->first ? &list->last->next : &list->first) = copy;
  list->last = copy;
  pthread_cond_broadcast(&q->changed);
  pthread_mutex_unlock(&q->lock);
  return WEFT_OK;
}

static bool is_capturing(weft_stream stream) { return stream && ((queue *)stream)->capture; }

weft_status weft_stream_create(weft_stream *stream) {
  queue *q = malloc(sizeof *q);
  WEFT_ENSURE(q, "make a stream");
  *q = (queue){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER, .process = weft_process_id()};
  weft_status status = weft_thread_start(&q->thread, serve, q);
  if (status == WEFT_OK) *stream = q;
  else free(q);
  return status;
}

static bool is_busy(queue *q) {
  pthread_mutex_lock(&q->lock);
  bool busy = q->tasks.first;
  pthread_mutex_unlock(&q->lock);
  return busy;
}

weft_status weft_stream_synchronize(weft_stream stream) {
  queue *q = stream;
  if (!q) return WEFT_OK;
  WEFT_REQUIRE(!q->capture, "a stream cannot be synchronised while it is being captured");
  WEFT_POLL_WHILE(is_busy(q));
  pthread_mutex_lock(&q->lock);
  while (q->tasks.first) pthread_cond_wait(&q->changed, &q->lock);
  weft_status status = q->status == WEFT_OK ? WEFT_OK : WEFT_ERROR(q->status, "%s", q->message);
  q->status = WEFT_OK;
  pthread_mutex_unlock(&q->lock);
  return status;
}

weft_status weft_stream_observe(weft_stream stream, const weft_observer *observer) {
  queue *q = stream;
  WEFT_REQUIRE(q && (!observer || observer->notice),
               "weft_stream_observe needs a stream that is not NULL, and a function to call");
  WEFT_TRY(weft_stream_synchronize(stream));
  pthread_mutex_lock(&q->lock);
  q->observer = observer ? *observer : (weft_observer){0};
  pthread_mutex_unlock(&q->lock);
  return WEFT_OK;
}

void weft_stream_destroy(weft_stream stream) {
  queue *q = stream;
  if (!q || q->process != weft_process_id()) return;
  pthread_mutex_lock(&q->lock);
  q->closing = true;
  pthread_cond_broadcast(&q->changed);
  pthread_mutex_unlock(&q->lock);
  pthread_join(q->thread, NULL);
  weft_graph_destroy(q->capture);
  free(q);
}

weft_status weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream) {
  return submit(stream, &(task){COPY, .to = to, .from = from, .bytes = bytes}, NULL);
}

weft_status weft_memset(void *to, int byte, size_t bytes, weft_stream stream) {
  return submit(stream, &(task){FILL, .to = to, .byte = byte, .bytes = bytes}, NULL);
}

weft_status weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  WEFT_REQUIRE(shape.blocks > 0 && shape.threads > 0 && shape.threads <= WEFT_CPU_MOST_THREADS,
               "cannot launch %s with %d blocks of %d threads; a block has from 1 to %d", kernel->name, shape.blocks,
               shape.threads, WEFT_CPU_MOST_THREADS);
  task t = {LAUNCH, .kernel = kernel, .shape = shape};
  WEFT_TRY(weft_cpu_settings_read(&t.settings));
  return submit(stream, &t, args);
}

weft_status weft_event_create(weft_event **event) {
  weft_event *made = calloc(1, sizeof *made);
  WEFT_ENSURE(made, "make an event");
  pthread_mutex_init(&made->lock, NULL);
  *event = made;
  return WEFT_OK;
}

static weft_status record(weft_event *event, weft_stream stream) {
  release_marker(event->latest);
  event->latest = NULL;
  if (!stream || is_capturing(stream)) return WEFT_OK;
  WEFT_ENSURE(event->latest = malloc(sizeof(marker)), "record an event");
  *event->latest = (marker){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false, 1};
  weft_status status = submit(stream, &(task){RECORD, .marker = event->latest}, NULL);
  if (status != WEFT_OK) event->latest->passed = true;
  return status;
}

weft_status weft_event_record(weft_event *event, weft_stream stream) {
  pthread_mutex_lock(&event->lock);
  weft_status status = record(event, stream);
  pthread_mutex_unlock(&event->lock);
  return status;
}

bool weft_event_has_passed(weft_event *event) {
  pthread_mutex_lock(&event->lock);
  marker *m = event->latest;
  if (m) pthread_mutex_lock(&m->lock);
  bool passed = !m || m->passed;
  if (m) pthread_mutex_unlock(&m->lock);
  pthread_mutex_unlock(&event->lock);
  return passed;
}

weft_status weft_stream_wait(weft_stream stream, weft_event *event) {
  if (is_capturing(stream) && event->latest)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "on the CPU target a capture cannot wait for work outside it");
  return event->latest ? submit(stream, &(task){WAIT, .marker = event->latest}, NULL) : WEFT_OK;
}

weft_status weft_event_synchronize(weft_event *event) {
  WEFT_POLL_WHILE(!weft_event_has_passed(event));
  return weft_stream_wait(NULL, event);
}

void weft_event_destroy(weft_event *event) {
  if (event) release_marker(event->latest);
  free(event);
}

weft_status weft_graph_begin(weft_stream stream) {
  static _Atomic uint64_t captures;
  queue *q = stream;
  WEFT_REQUIRE(q && !q->capture, "a capture needs a stream that is not NULL and not being captured already");
  WEFT_ENSURE(q->capture = calloc(1, sizeof *q->capture), "begin a capture");
  q->capture_id = 1 + atomic_fetch_add_explicit(&captures, 1, memory_order_relaxed);
  return WEFT_OK;
}

weft_status weft_graph_end(weft_stream stream, weft_graph **graph) {
  WEFT_REQUIRE(is_capturing(stream), "the stream is not being captured");
  queue *q = stream;
  *graph = q->capture;
  q->capture = NULL;
  return WEFT_OK;
}

weft_status weft_stream_capture(weft_stream stream, uint64_t *capture) {
  *capture = is_capturing(stream) ? ((queue *)stream)->capture_id : 0;
  return WEFT_OK;
}

weft_status weft_capture_hold(weft_stream stream, void (*release)(void *context), void *context) {
  WEFT_REQUIRE(is_capturing(stream), "the stream is not being captured");
  marker *m = malloc(sizeof *m);
  WEFT_ENSURE(m, "follow a graph");
  *m = (marker){.release = release, .context = context};
  weft_status status = submit(stream, &(task){HOLD, .marker = m}, NULL);
  if (status != WEFT_OK) free(m);
  return status;
}

weft_status weft_gpu_captured_blocks(weft_stream stream, int *blocks) {
  WEFT_REQUIRE(is_capturing(stream), "the stream is not being captured");
  *blocks = 0;
  for (const task *t = ((queue *)stream)->capture->first; t; t = t->next)
    if (t->kind == LAUNCH && t->shape.blocks > *blocks) *blocks = t->shape.blocks;
  return WEFT_OK;
}

/* The holds go last, so that they outlast the launch. */
weft_status weft_graph_launch(weft_graph *graph, weft_stream stream) {
  for (int holds = 0; holds < 2; holds++)
    for (const task *t = graph->first; t; t = t->next)
      if ((t->kind == HOLD) == holds) WEFT_TRY(submit(stream, t, t->args));
  return WEFT_OK;
}

void weft_graph_destroy(weft_graph *graph) {
  for (task *t = graph ? graph->first : NULL, *next; t; t = next) {
    next = t->next;
    release_marker(t->marker);
    free(t);
  }
  free(graph);
}
