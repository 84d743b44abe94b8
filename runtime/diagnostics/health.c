/* The host's side of the error record: it puts a kernel's fault into words, tells the other ranks, and tells this
 * rank's kernels of theirs. Nothing here but the start makes a GPU call. */
#include "runtime/diagnostics/health.h"

#include <stdatomic.h>
#include <stdio.h>
#include <weft/elastic.h>
#include <weft/types.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/mismatch.h"
#include "runtime/diagnostics/report.h"
#include "runtime/diagnostics/stall.h"
#include "runtime/diagnostics/status_server.h"
#include "runtime/diagnostics/timeline.h"

/* A peer's kernel stops this rank's directly. The reason takes longer, since it comes by way of both hosts. */
enum { REASON_MS = 2000 };

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
static void set(uint64_t *word) { __atomic_store_n(word, 1, __ATOMIC_RELEASE); }

static weft_record *record_of(const weft_comm *comm) { return &comm->page->record; }
static weft_peer_record *about(const weft_comm *comm, int rank) { return weft_status_page_peers(comm->page) + rank; }

int weft_comm_slow_waits(const weft_comm *comm, weft_slow_wait *waits, int capacity) {
  int count = 0;
  for (int r = 0; r < comm->ranks; r++) {
    for (int kind = 0; kind < WEFT_WAIT_KINDS; kind++) {
      const weft_peer_record *peer = about(comm, r);
      if (!load(&peer->waits[kind].waited_ms)) continue;
      if (count < capacity)
        waits[count] = (weft_slow_wait){r, kind, load(&peer->waits[kind].wanted), load(&peer->waits[kind].seen)};
      count++;
    }
  }
  return count;
}

/* The thread that gave up first may have been waiting for a rank that was itself only waiting. So ranks that have
 * not even started the collective take the blame. */
static weft_status explain_deadline(const weft_comm *comm, int peer, const uint64_t detail[4]) {
  WEFT_SCOPED bool *absent = calloc(comm->ranks, sizeof *absent);
  bool any = false;
  for (int r = 0; absent && r < comm->ranks; r++)
    any |= absent[r] = load(&about(comm, r)->waits[WEFT_WAIT_CALL].waited_ms);
  weft_wait_kind kind = any ? WEFT_WAIT_CALL : detail[0] % WEFT_WAIT_KINDS;
  char who[512], counts[96] = "";
  if (any) weft_list_ranks(absent, comm->ranks, who, sizeof who);
  else snprintf(who, sizeof who, "rank %d", peer);
  if (kind == WEFT_WAIT_PACKET) snprintf(counts, sizeof counts, " (flag %lu, found %lu)", detail[1], detail[2] >> 32);
  if (weft_wait_counts(kind)) snprintf(counts, sizeof counts, " (%lu of %lu so far)", detail[2], detail[1]);
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "a kernel of rank %d waited %ld ms for %s %s%s; make the same calls on every rank, "
                    "or raise WEFT_TIMEOUT_MS if it is only slow",
                    comm->rank, comm->bootstrap->job.timeout_ms, who, weft_awaited_name(kind), counts);
}

/* A rank sends any reason ahead of its goodbye, so after that there is none to wait for. */
static bool stopped_by_departed(const weft_comm *comm) {
  if (load(&record_of(comm)->fault) != WEFT_FAULT_STOPPED) return false;
  uint64_t peer = load(&record_of(comm)->peer);
  return peer < (uint64_t)comm->ranks && weft_mesh_departed(comm->bootstrap->mesh, (int)peer);
}

static weft_status explain(const weft_comm *comm, uint64_t fault) {
  const weft_record *record = record_of(comm);
  int rank = comm->rank, peer = (int)load(&record->peer);
  bool left = stopped_by_departed(comm);
  uint64_t detail[4];
  for (int i = 0; i < 4; i++) detail[i] = load(&record->detail[i]);
  weft_explain_fn *given = fault == WEFT_FAULT_OWN ? comm->explain_own : comm->explain_library;
  if (fault >= WEFT_FAULT_OWN && given) return given(rank, peer, detail);
  switch (fault) {
    case WEFT_FAULT_DEADLINE: return explain_deadline(comm, peer, detail);
    case WEFT_FAULT_MISMATCH: return weft_explain_mismatch(comm, peer, detail);
    case WEFT_FAULT_DEPARTED:
      return WEFT_ERROR(WEFT_PEER_LOST,
                        "rank %d has left the job, but a kernel of rank %d waits for it %s; make the same "
                        "calls on every rank, and look at that rank's output",
                        peer, rank, weft_awaited_name(detail[0]));
    case WEFT_FAULT_RANGE:
      return WEFT_ERROR(WEFT_INVALID,
                        "a kernel of rank %d, dealing with rank %d, asked for %lu from offset %lu of a "
                        "window or barrier whose size is %lu; keep within it",
                        rank, peer, detail[1], detail[0], detail[2]);
    case WEFT_FAULT_PACKETS:
      return WEFT_ERROR(WEFT_INVALID,
                        "a kernel of rank %d, dealing with rank %d, placed packets at offset %lu; their "
                        "address must be a multiple of 16",
                        rank, peer, detail[0]);
    case WEFT_FAULT_ADDEND:
      return WEFT_ERROR(WEFT_INVALID,
                        "a kernel of rank %d, dealing with rank %d, added to a word at offset %lu; its address must be "
                        "a multiple of 8",
                        rank, peer, detail[0]);
    case WEFT_FAULT_WINDOW:
      return WEFT_ERROR(WEFT_INVALID,
                        "rank %d passed a buffer in a window that rank %d has destroyed; keep a window on "
                        "every rank until the last call or graph that uses it",
                        peer, rank);
    case WEFT_FAULT_ATOMICS:
      return WEFT_ERROR(WEFT_UNSUPPORTED,
                        "a kernel of rank %d added to a word of rank %d, but their link has no atomics; give each "
                        "writer a word of its own and store to it, or add over a port channel",
                        rank, peer);
    case WEFT_FAULT_REDUCTION:
      return WEFT_ERROR(WEFT_UNSUPPORTED,
                        "a kernel of rank %d asked the switch for what it lacks: the %s of %s, or any multicast in "
                        "code compiled for less than sm_90; use weft_combine over the peers' pointers",
                        rank, weft_op_name(detail[1]) ?: "unknown operator",
                        weft_type_name(detail[0]) ?: "no known type");
    case WEFT_FAULT_ELEMENTS:
      return WEFT_ERROR(WEFT_INVALID,
                        "a kernel of rank %d gave a reduction an offset or a length of %lu; make it a multiple of the "
                        "element's %lu bytes",
                        rank, detail[0], detail[1]);
    default:
      return WEFT_ERROR(WEFT_PEER_LOST, "%s %d has %s; look at that rank's output", left ? "rank" : "a kernel of rank",
                        peer, left ? "left the job in the middle of a call" : "failed");
  }
}

static weft_status fail_for(const weft_comm *comm, uint64_t fault) {
  weft_mesh *mesh = comm->bootstrap->mesh;
  weft_status status = explain(comm, fault);
  uint64_t peer = load(&record_of(comm)->peer);
  bool lost = status == WEFT_PEER_LOST && peer < (uint64_t)comm->ranks;
  return lost ? weft_mesh_blame(mesh, status, (int)peer) : weft_mesh_fail(mesh, status);
}

weft_status weft_comm_status(weft_comm *comm) {
  WEFT_REQUIRE(comm, "weft_comm_status needs a comm");
  weft_mesh *mesh = comm->bootstrap->mesh;
  WEFT_TRY(weft_mesh_status(mesh));
  uint64_t fault = load(&record_of(comm)->fault);
  if (fault == WEFT_FAULT_NONE) return WEFT_OK;
  if (fault == WEFT_FAULT_STOPPED) WEFT_TRY(weft_mesh_await_failure(mesh, weft_deadline(REASON_MS)));
  return fail_for(comm, fault);
}

weft_status weft_library_usable(weft_comm *comm) {
  WEFT_TRY(weft_comm_status(comm));
  WEFT_REQUIRE(!comm->suspended, "the comm is suspended; resume it on every rank first");
  return WEFT_OK;
}

/* A death or an abort that has stopped no kernel of this rank leaves its results right. Whether the news comes before
 * the comm is closed is a race, which must not decide how the program ends. */
static bool is_spared(const weft_comm *comm, weft_failure failure) {
  return (failure.status == WEFT_PEER_LOST || failure.status == WEFT_ABORTED) && failure.blamed >= 0 &&
         failure.blamed != comm->rank && load(&record_of(comm)->fault) == WEFT_FAULT_NONE;
}

weft_status weft_comm_unread_failure(weft_comm *comm) {
  WEFT_REQUIRE(comm, "weft_comm_unread_failure needs a comm");
  weft_mesh *mesh = comm->bootstrap->mesh;
  if (weft_mesh_inherited(mesh) || weft_mesh_failure_is_read(mesh)) return WEFT_OK;
  weft_failure failure = weft_mesh_failure(mesh);
  bool own_abort = failure.status == WEFT_ABORTED && failure.blamed == comm->rank && load(&record_of(comm)->aborted);
  if ((own_abort && !comm->stopped_before_abort) || is_spared(comm, failure)) return WEFT_OK;
  if (failure.status == WEFT_OK && load(&record_of(comm)->fault) == WEFT_FAULT_NONE)
    return WEFT_OK; /* news may come now */
  weft_status status = weft_comm_status(comm);
  if (own_abort) return explain(comm, WEFT_FAULT_STOPPED);
  /* This comes up apart from the calls that have failed, so it must say which comm's numbers it has. */
  int blamed = weft_mesh_failure(mesh).blamed;
  if (status == WEFT_OK || blamed < 0 || !comm->bootstrap->job.is_child) return status;
  return WEFT_ERROR(status, "a child comm has failed because of its parent's rank %d, which is its own rank %d: %s",
                    weft_mesh_parent_rank(mesh, blamed), blamed, weft_last_error());
}

/* A notice still gets its call, in the last tick. */
static void log_unread_failure(void *context) {
  weft_comm *comm = context;
  weft_status status = weft_comm_unread_failure(comm);
  weft_mesh *mesh = comm->bootstrap->mesh;
  weft_failure failure = weft_mesh_failure(mesh);
  if (comm->has_notice) return;
  if (status != WEFT_OK)
    weft_log(WEFT_LOG_ALWAYS, "rank %d has not read its comm's failure, and its last results may be wrong. %s: %s",
             comm->rank, weft_status_name(status), weft_last_error());
  else if (failure.status == WEFT_PEER_LOST && !weft_mesh_failure_is_read(mesh) && weft_mesh_status(mesh) != WEFT_OK)
    weft_log(WEFT_LOG_ALWAYS, "rank %d has lost rank %d, which has stopped none of its calls: %s", comm->rank,
             failure.blamed, weft_last_error());
}

/* Tells all ranks of a fault that began in this rank's kernels. It never waits for another rank's reason. */
static void spread_own_fault(weft_comm *comm) {
  uint64_t fault = load(&record_of(comm)->fault);
  if (fault != WEFT_FAULT_NONE && fault != WEFT_FAULT_STOPPED) weft_comm_status(comm);
}

static void give_up(weft_comm *comm, weft_status (*tell)(weft_mesh *mesh, weft_status status)) {
  if (!comm || weft_mesh_inherited(comm->bootstrap->mesh)) return;
  WEFT_INTERNALLY;
  spread_own_fault(comm); /* giving up is often the answer to a failure, whose cause is the better message */
  if (load(&record_of(comm)->fault) == WEFT_FAULT_STOPPED && weft_mesh_status(comm->bootstrap->mesh) == WEFT_OK)
    comm->stopped_before_abort = true;
  tell(comm->bootstrap->mesh,
       WEFT_ERROR(WEFT_ABORTED, "rank %d aborted the comm; make a new one to go on", comm->rank));
  set(&record_of(comm)->halted);
  set(&record_of(comm)->aborted);
}

void weft_comm_abort(weft_comm *comm) { give_up(comm, weft_mesh_fail); }
void weft_comm_leave(weft_comm *comm) { give_up(comm, weft_mesh_leave); }

weft_status weft_library_fail(weft_comm *comm, weft_status status) {
  status = weft_mesh_fail(comm->bootstrap->mesh, status);
  if (!weft_mesh_inherited(comm->bootstrap->mesh)) set(&record_of(comm)->halted);
  return status;
}

bool weft_library_has_failed(const weft_comm *comm) {
  weft_mesh *mesh = comm->bootstrap->mesh;
  return weft_mesh_inherited(mesh) || weft_mesh_failure(mesh).status != WEFT_OK || weft_health_failed(comm);
}

bool weft_library_is_last_error(const weft_comm *comm) { return weft_mesh_is_last_error(comm->bootstrap->mesh); }

int weft_comm_lost(const weft_comm *comm, int *ranks, int capacity) {
  int count = 0;
  for (int r = 0; r < comm->ranks; r++)
    if (weft_mesh_lost(comm->bootstrap->mesh, r) && count++ < capacity) ranks[count - 1] = r;
  return count;
}

weft_status weft_comm_set_timeout(weft_comm *comm, int64_t timeout_ms) {
  WEFT_REQUIRE(comm && timeout_ms, "weft_comm_set_timeout needs a comm, and a positive time or WEFT_NO_DEADLINE");
  if (weft_mesh_inherited(comm->bootstrap->mesh)) return weft_comm_status(comm);
  WEFT_ON_DEVICE(comm->device);
  weft_job *job = &comm->bootstrap->job;
  WEFT_TRY(weft_job_set_timeout(job, timeout_ms));
  return weft_comm_copy(comm, &weft_comm_watch(comm)->timeout_ms, &(uint32_t){job->timeout_ms}, sizeof(uint32_t));
}

void weft_comm_on_failure(weft_comm *comm, weft_failure_fn *notice, void *context) {
  comm->notice_context = context;
  comm->notice = notice;
  comm->has_notice = notice != NULL;
}

void weft_library_explain_faults(weft_comm *comm, weft_explain_fn *given) { comm->explain_library = given; }
void weft_library_describe_calls(weft_comm *comm, weft_describe_fn *describe) { comm->describe = describe; }
void weft_comm_explain_faults(weft_comm *comm, weft_explain_fn *given) { comm->explain_own = given; }

static atomic_int releasers;

weft_status weft_health_await_device(const weft_comm *comm) {
  releasers++;
  weft_status status = weft_comm_await_tracked(comm) ?: weft_gpu_synchronize();
  releasers--;
  return status;
}

static void exchange_failures(weft_comm *comm) {
  weft_mesh *mesh = comm->bootstrap->mesh;
  spread_own_fault(comm);
  if (stopped_by_departed(comm)) fail_for(comm, WEFT_FAULT_STOPPED);
  for (int r = 0; r < comm->ranks; r++)
    if (weft_mesh_departed(mesh, r)) set(&about(comm, r)->departed);
  weft_status status = weft_mesh_status(mesh);
  if (status == WEFT_OK) return;
  set(&record_of(comm)->halted);
  if (releasers) set(&record_of(comm)->aborted);
  weft_failure_fn *notice = atomic_exchange(&comm->notice, NULL);
  if (notice) notice(comm->notice_context, status);
}

static void tick(void *context, bool last) {
  weft_comm *comm = context;
  /* After the last tick the clock would stand for good, so it then runs out every deadline instead. */
  __atomic_store_n(&record_of(comm)->host_ms, weft_now_ms() + (last ? INT32_MAX : 0), __ATOMIC_RELAXED);
  exchange_failures(comm);
  weft_status_server_tick(comm, last);
  weft_mismatch_tick(comm);
  weft_stall_tick(comm);
  if (last) weft_timeline_finish(comm->timeline);
}

weft_status weft_health_start(weft_comm *comm) {
  const weft_job *job = &comm->bootstrap->job;
  weft_watch watch = {.record = &weft_status_page_on_device(comm)->record,
                      .timeout_ms = (uint32_t)job->timeout_ms,
                      .ticks_per_ms = weft_gpu_ticks_per_ms(comm->device),
                      .rank = comm->rank,
                      .hold = job->hold,
                      .counters = weft_own_control(comm)->counters,
                      .deferred = weft_own_control(comm)->journals,
                      .journals = weft_status_page_on_device(comm)->shown};
  WEFT_TRY(weft_timeline_start(comm, &watch.tracer));
  for (int r = 0; r < comm->ranks; r++)
    if (r != comm->rank && weft_is_neighbour(comm, r))
      watch.neighbour_stops[watch.neighbours++] = &comm->members[r].control->watch.stop;
  WEFT_TRY(weft_comm_copy(comm, weft_comm_watch(comm), &watch, sizeof watch));
  record_of(comm)->host_ms = weft_now_ms();
  weft_mesh_observe(comm->bootstrap->mesh, (weft_mesh_observer){tick, weft_status_server_answer, weft_mismatch_hear,
                                                                comm, log_unread_failure});
  __atomic_store_n(&comm->page->magic, WEFT_STATUS_PAGE_MAGIC, __ATOMIC_RELEASE);
  return WEFT_OK;
}
