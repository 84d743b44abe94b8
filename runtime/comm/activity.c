#include "runtime/comm/activity.h"

#include <stdatomic.h>
#include <weft/registration.h>

#include "runtime/diagnostics/status_page.h"

/* Calls share it, and so do changes to the lists of comms and of tracked events. It is only ever tried for writing, so
 * a call never queues behind a thread that waits for another call. */
static pthread_rwlock_t calls_lock = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t comms_lock = PTHREAD_MUTEX_INITIALIZER;
static weft_comm *comms;
static atomic_int graphs; /* that have a call in them */
static __thread uint64_t capture_of_call;

static void forget_in_child(void) {
  calls_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
  comms_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  comms = NULL;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static void set_listed(weft_comm *comm, bool listed) {
  pthread_rwlock_rdlock(&calls_lock);
  pthread_mutex_lock(&comms_lock);
  weft_comm **link = &comms;
  while (*link && *link != comm) link = &(*link)->next;
  *link = listed ? comm : *link ? comm->next : NULL;
  pthread_mutex_unlock(&comms_lock);
  pthread_rwlock_unlock(&calls_lock);
}

void weft_activity_add(weft_comm *comm) { set_listed(comm, true); }
void weft_activity_remove(weft_comm *comm) { set_listed(comm, false); }

weft_status weft_comm_track(weft_comm *comm, weft_event *event) {
  WEFT_REQUIRE(comm && event, "weft_comm_track needs a comm and an event");
  weft_tracked *entry = malloc(sizeof *entry);
  WEFT_ENSURE(entry, "track an event");
  pthread_rwlock_rdlock(&calls_lock);
  *entry = (weft_tracked){event, comm->tracked};
  comm->tracked = entry;
  pthread_rwlock_unlock(&calls_lock);
  return WEFT_OK;
}

void weft_comm_untrack(weft_comm *comm, const weft_event *event) {
  pthread_rwlock_rdlock(&calls_lock);
  weft_tracked **link = &comm->tracked;
  while (*link && (*link)->event != event) link = &(*link)->next;
  weft_tracked *entry = *link;
  if (entry) *link = entry->next;
  pthread_rwlock_unlock(&calls_lock);
  free(entry);
}

static void graph_has_ended(void *unused) { (void)unused, graphs--; }

void weft_library_begin_call(weft_comm *comm, weft_stream stream, uint64_t capture) {
  if (capture && atomic_exchange(&comm->capture, capture) != capture) {
    comm->captures++;
    graphs++;
    weft_capture_hold(stream, graph_has_ended, NULL); /* a graph that cannot be followed counts for good */
  }
  capture_of_call = capture;
  pthread_rwlock_rdlock(&calls_lock);
}

void weft_library_end_call(void) {
  capture_of_call = 0;
  pthread_rwlock_unlock(&calls_lock);
}

uint64_t weft_capture_of_call(void) { return capture_of_call; }

static bool events_have_passed(const weft_comm *comm) {
  for (const weft_tracked *entry = comm->tracked; entry; entry = entry->next)
    if (!weft_event_has_passed(entry->event)) return false;
  return true;
}

bool weft_eager_calls_have_ended(const weft_comm *comm) {
  if (pthread_rwlock_trywrlock(&calls_lock)) return false;
  bool ended = events_have_passed(comm);
  pthread_rwlock_unlock(&calls_lock);
  return ended;
}

/* The kernels of a comm that has failed may hold until it is aborted. */
static bool is_at_rest(const weft_comm *comm) {
  bool holds = weft_health_failed(comm) && !__atomic_load_n(&comm->page->record.aborted, __ATOMIC_RELAXED);
  return !holds && events_have_passed(comm) && !weft_comm_slow_waits(comm, NULL, 0);
}

/* A deadlock takes a kernel that waits, by way of a peer, for one that this process has yet to launch. The calls of one
 * coll run in the same order on all ranks, so with only one tracked event no replay can be such a kernel. */
bool weft_activity_pause(bool knows_replays) {
  if (pthread_rwlock_trywrlock(&calls_lock)) return false;
  int events = 0;
  for (const weft_comm *comm = comms; comm; comm = comm->next)
    for (const weft_tracked *entry = comm->tracked; entry; entry = entry->next) events++;
  bool safe = knows_replays || !graphs || events <= 1;
  for (const weft_comm *comm = comms; comm && safe; comm = comm->next) safe = is_at_rest(comm);
  if (!safe) weft_activity_resume();
  return safe;
}

void weft_activity_resume(void) { pthread_rwlock_unlock(&calls_lock); }
