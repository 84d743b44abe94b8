#include "runtime/comm/registrar.h"

#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/comm/registrar_state.h"
#include "runtime/memory/fd_passing.h"

/* Nobody reports that a graph, a kernel or an allocation has gone, so the thread looks: often after news, then less. */
enum { LONGEST_NAP_MS = 50, LAST_CHANCE_MS = 2000 };

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_registrar *registrars;
static pthread_once_t exit_once = PTHREAD_ONCE_INIT;
static atomic_int at_work;
static atomic_bool exiting;

static void forget_in_child(void) {
  list_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  registrars = NULL;
  at_work = 0;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static void end_work(void) {
  exiting = true;
  for (int64_t end = weft_deadline(LAST_CHANCE_MS); at_work && weft_now_ms() < end;) usleep(1000);
}

/* This comes after the GPU runtime has started, so the handler runs before that shuts down under a thread. */
static void watch_exit(void) { atexit(end_work); }

static bool is_whole(const weft_frame *frame) {
  const weft_notice *notice = (const weft_notice *)frame->data;
  if (frame->header.bytes < WEFT_NOTICE_BYTES || !(notice->id & WEFT_REGISTERED)) return false;
  size_t rest = frame->header.bytes - WEFT_NOTICE_BYTES;
  if (notice->kind == WEFT_NOTICE_OFFER) return rest >= sizeof(weft_handle) && rest <= sizeof notice->pieces;
  if (notice->kind == WEFT_NOTICE_REFUSE) return rest == sizeof notice->reason && !notice->reason[rest - 1];
  return notice->kind <= WEFT_NOTICE_WITHDRAW;
}

/* A comm that has failed keeps what it has mapped, since peers' kernels may be anywhere in their calls. */
static bool may_work(const weft_registrar *registrar) {
  return !exiting && !registrar->stopping && !weft_library_has_failed(registrar->comm);
}

static weft_status work(weft_registrar *registrar, weft_frame **frames) {
  WEFT_ON_DEVICE(registrar->comm->device);
  for (weft_frame *frame; (frame = *frames) && may_work(registrar);) {
    *frames = frame->next;
    const weft_notice *notice = (const weft_notice *)frame->data;
    if (notice->kind == WEFT_NOTICE_OFFER || notice->kind == WEFT_NOTICE_WITHDRAW) {
      weft_guest_hear(registrar, frame);
    } else {
      weft_owner_hear(registrar, (int)frame->header.note, notice);
      free(frame);
    }
  }
  if (!may_work(registrar)) return WEFT_OK;
  weft_owner_advance(registrar, false);
  weft_retired_release_if_safe(registrar, false);
  if (atomic_exchange(&registrar->has_released, false)) weft_guest_retry(registrar);
  return WEFT_OK;
}

/* Sleeps until there is news or the nap is over, and takes what has arrived. */
static weft_frame *await_news(weft_registrar *registrar, int *nap_ms) {
  int64_t end_ns = weft_now_ns() + *nap_ms * INT64_C(1000000);
  pthread_mutex_lock(&registrar->inbox_lock);
  if (!registrar->has_news)
    pthread_cond_clockwait(&registrar->woken, &registrar->inbox_lock, CLOCK_MONOTONIC,
                           &(struct timespec){end_ns / 1000000000, end_ns % 1000000000});
  *nap_ms = registrar->has_news ? 1 : MIN(2 * *nap_ms, LONGEST_NAP_MS);
  weft_frame *frames = registrar->inbox;
  registrar->inbox = NULL;
  registrar->inbox_end = &registrar->inbox;
  registrar->has_news = false;
  pthread_mutex_unlock(&registrar->inbox_lock);
  return frames;
}

static void *serve(void *argument) {
  weft_registrar *registrar = argument;
  weft_fd_fetch_until(&registrar->stopping);
  pthread_once(&exit_once, watch_exit);
  for (int nap_ms = 1; !registrar->stopping;) {
    weft_frame *frames = await_news(registrar, &nap_ms);
    at_work++;
    if (may_work(registrar)) work(registrar, &frames);
    else weft_owner_abandon(registrar);
    at_work--;
    weft_frames_free(frames);
  }
  weft_owner_abandon(registrar);
  return NULL;
}

weft_status weft_registrar_wake(weft_registrar *registrar, weft_frame *frame) {
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&registrar->inbox_lock);
  if (frame) *registrar->inbox_end = frame, registrar->inbox_end = &frame->next;
  registrar->has_news = true;
  if (!registrar->running && !registrar->stopping) {
    status = weft_thread_start(&registrar->thread, serve, registrar);
    registrar->running = status == WEFT_OK;
  }
  pthread_cond_signal(&registrar->woken);
  pthread_mutex_unlock(&registrar->inbox_lock);
  return status;
}

/* If the thread cannot start, the offer waits for the next attempt, and its owner's calls go on being staged. */
static void deliver(void *context, int peer, weft_frame *frame) {
  frame->header.note = peer;
  if (is_whole(frame)) weft_registrar_wake(context, frame);
  else free(frame);
}

/* PyTorch never changes the backing of an expandable segment that is in use. */
static bool has_expandable_segments(void) {
  const char *options = weft_setting("PYTORCH_CUDA_ALLOC_CONF") ?: weft_setting("PYTORCH_ALLOC_CONF");
  return options && strstr(options, "expandable_segments:True");
}

weft_status weft_registrar_create(weft_comm *comm) {
  int64_t in_graphs = has_expandable_segments() ? WEFT_REGISTER_ALL : WEFT_REGISTER_FIXED_BACKING;
  WEFT_TRY(weft_setting_number("WEFT_GRAPH_REGISTER", WEFT_REGISTER_NOTHING, WEFT_REGISTER_ALL, &in_graphs));
  weft_registrar *registrar = comm->registrar = calloc(1, sizeof *registrar);
  WEFT_ENSURE(registrar, "keep track of registrations");
  registrar->comm = comm;
  registrar->in_graphs = in_graphs;
  registrar->inbox_end = &registrar->inbox;
  pthread_mutex_init(&registrar->inbox_lock, NULL);
  pthread_mutex_init(&registrar->table_lock, NULL);
  pthread_mutex_init(&registrar->stage_lock, NULL);
  pthread_mutex_init(&registrar->retired_lock, NULL);
  pthread_cond_init(&registrar->woken, NULL);
  pthread_mutex_lock(&list_lock);
  registrar->next = registrars;
  registrars = registrar;
  pthread_mutex_unlock(&list_lock);
  weft_mesh_subscribe(comm->bootstrap->mesh, (weft_mesh_subscriber){WEFT_TAG_REGISTRATION, deliver, registrar});
  return WEFT_OK;
}

void weft_registrar_stop(weft_registrar *registrar) {
  if (!registrar) return;
  pthread_mutex_lock(&list_lock);
  weft_registrar **link = &registrars;
  while (*link != registrar) link = &(*link)->next;
  *link = registrar->next;
  pthread_mutex_unlock(&list_lock);
  registrar->stopping = true;
  weft_registrar_wake(registrar, NULL); /* after this no thread starts */
  if (registrar->running) pthread_join(registrar->thread, NULL);
}

void weft_registrar_destroy(weft_registrar *registrar) {
  if (!registrar) return;
  weft_owner_release_all(registrar);
  weft_guest_release_all(registrar);
  weft_retired_release(registrar);
  weft_frames_free(registrar->inbox);
  free(registrar);
}

void weft_registrar_trim(weft_registrar *registrar) {
  if (weft_mesh_inherited(registrar->comm->bootstrap->mesh)) return;
  if (may_work(registrar)) weft_owner_advance(registrar, true);
  weft_retired_release(registrar);
}

weft_status weft_registrations_revoke(const weft_mapping *mapping) {
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&list_lock);
  for (weft_registrar *r = registrars; r && status == WEFT_OK; r = r->next) status = weft_owner_revoke(r, mapping);
  pthread_mutex_unlock(&list_lock);
  return status;
}
