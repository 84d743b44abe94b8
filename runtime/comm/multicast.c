#include "runtime/comm/multicast.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/gpu/multicast.h"
#include "runtime/memory/fd_passing.h"
#include "runtime/state/comm.h"

enum { REASON_BYTES = WEFT_OBSTACLE_BYTES - 32 }; /* leaves room for the rank */

/* What a rank tells the others after each step. */
typedef struct report {
  char obstacle[REASON_BYTES]; /* empty if all has gone well */
  union {
    struct { /* of the domain's first rank */
      weft_multicast_object object;
      weft_ipc_handle ipc;
      weft_fd_server_address fd_server;
    } exported;
    struct {
      size_t lead; /* how far into a granule this rank's part of a window starts */
      uint8_t bound[WEFT_MAX_WINDOWS / 8];
    } part;
  };
} report;

typedef struct extent {
  size_t offset, bytes;
} extent;

struct weft_multicast {
  bool anywhere; /* some domain has an object, so all ranks take the steps that bind a window */
  weft_multicast_object object;
  int first; /* the domain's first rank, which creates the object and speaks for the domain in the log */
  char obstacle[WEFT_OBSTACLE_BYTES];
  extent extents[WEFT_MAX_WINDOWS]; /* by window slot; the same throughout the domain */
  report mine, all[];
};

static bool unhindered(const weft_multicast *m) { return !*m->mine.obstacle; }

static void note(weft_multicast *m, weft_status status) {
  if (status != WEFT_OK) snprintf(m->mine.obstacle, REASON_BYTES, "%s", weft_last_error());
}

/* The vote that follows each step: afterwards either every rank of the domain is hindered, or none is. */
static weft_status confer(const weft_comm *comm, weft_log_level level, const char *subject) {
  weft_multicast *m = comm->multicast;
  WEFT_TRY(weft_bootstrap_allgather(comm->bootstrap, &m->mine, m->all, sizeof m->mine));
  for (int r = 0; r < comm->ranks; r++) {
    const char *obstacle = m->all[r].obstacle;
    if (!weft_is_neighbour(comm, r) || !*obstacle) continue;
    if (*obstacle != '.') {
      snprintf(m->obstacle, sizeof m->obstacle, "rank %d: %.*s", r, REASON_BYTES, obstacle);
      if (comm->rank == m->first) weft_log(level, "%s goes without multicast: %s", subject, m->obstacle);
    }
    strcpy(m->mine.obstacle, "."); /* hindered, for a reason that has been told */
    break;
  }
  return WEFT_OK;
}

static weft_status check_domain(const weft_comm *comm, bool wanted) {
  const weft_topology *topology = &comm->topology;
  if (!wanted) return WEFT_ERROR(WEFT_UNSUPPORTED, "WEFT_MULTICAST is 0");
  if (comm->bootstrap->job.no_multicast) return WEFT_ERROR(WEFT_UNSUPPORTED, "the comm's options say no_multicast");
  if (topology->link != WEFT_LINK_FABRIC || topology->ranks_per_device > 1)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "the domain is not several devices on a switch, with one rank each");
  if (comm->bootstrap->job.is_child && comm->ranks == 2) /* a job may make one for each pair of its ranks */
    return WEFT_ERROR(WEFT_UNSUPPORTED, "a child of two ranks would gain nothing by one of the switch's few objects");
  return weft_gpu_multicast_check();
}

static weft_status invite(weft_multicast *m, int devices, weft_fd_server **fd_server) {
  int fd = -1;
  m->object.devices = devices;
  WEFT_TRY(weft_gpu_multicast_create(&m->object, &m->mine.exported.ipc, &fd));
  m->mine.exported.object = (weft_multicast_object){m->object.bytes, m->object.granule, devices};
  return fd >= 0 ? weft_fd_server_start(fd, fd_server, &m->mine.exported.fd_server) : WEFT_OK;
}

static weft_status import_object(weft_multicast *m) {
  const report *first = &m->all[m->first];
  int fd = -1;
  if (first->exported.ipc.kinds & 1U << WEFT_HANDLE_DESCRIPTOR)
    WEFT_TRY(weft_fd_server_fetch(&first->exported.fd_server, &fd));
  m->object = first->exported.object;
  weft_status status = weft_gpu_multicast_open(&m->object, &first->exported.ipc, fd);
  if (fd >= 0) close(fd);
  return status;
}

static weft_status share_object(const weft_comm *comm, weft_fd_server **fd_server) {
  weft_multicast *m = comm->multicast;
  if (unhindered(m) && comm->rank == m->first) note(m, invite(m, comm->topology.domain_ranks, fd_server));
  WEFT_TRY(confer(comm, WEFT_LOG_WARN, "a domain"));
  if (unhindered(m) && comm->rank != m->first) note(m, import_object(m));
  if (unhindered(m)) note(m, weft_gpu_multicast_join(&m->object));
  return confer(comm, WEFT_LOG_WARN, "a domain");
}

/* Binds the start of the control blocks, and gives this rank's its addend. */
static weft_status prepare_self_test(const weft_comm *comm, bool *bound) {
  weft_multicast *m = comm->multicast;
  const weft_mapping *own = comm->members[comm->rank].mapping;
  weft_binding binding = {0, roundup(offsetof(weft_control, probes), m->object.granule), &own->region,
                          own->region.base};
  for (int r = 0, i = 0; r < comm->ranks; r++)
    if (weft_is_neighbour(comm, r)) binding.all[i++] = (char *)comm->members[r].control;
  WEFT_TRY(weft_gpu_multicast_map(&m->object));
  WEFT_TRY(weft_gpu_multicast_bind(&m->object, &binding));
  *bound = true;
  uint64_t addend = comm->rank + 1;
  return weft_comm_copy(comm, &weft_own_control(comm)->self_test.addend, &addend, sizeof addend);
}

static weft_status run_self_test(const weft_comm *comm) {
  weft_self_test *everywhere = &((weft_control *)comm->multicast->object.base)->self_test;
  int index = 0;
  for (int r = 0; r < comm->rank; r++) index += weft_is_neighbour(comm, r);
  return weft_gpu_multicast_try(&everywhere->stored[index], comm->rank + 1, &everywhere->addend,
                                &weft_own_control(comm)->self_test.sum, comm->stream);
}

static weft_status check_self_test(const weft_comm *comm) {
  weft_self_test seen;
  WEFT_TRY(weft_comm_copy(comm, &seen, &weft_own_control(comm)->self_test, sizeof seen));
  uint64_t sum = 0;
  for (int r = 0, i = 0; r < comm->ranks; r++) {
    if (!weft_is_neighbour(comm, r)) continue;
    if (seen.stored[i++] != r + 1U)
      return WEFT_ERROR(WEFT_UNSUPPORTED, "rank %d's stores do not arrive by the switch", r);
    sum += r + 1;
  }
  return seen.sum == sum ? WEFT_OK : WEFT_ERROR(WEFT_UNSUPPORTED, "the switch made %lu of a sum of %lu", seen.sum, sum);
}

static weft_status try_object(const weft_comm *comm, bool *bound) {
  weft_multicast *m = comm->multicast;
  if (unhindered(m)) note(m, prepare_self_test(comm, bound));
  WEFT_TRY(confer(comm, WEFT_LOG_WARN, "a domain"));
  if (unhindered(m)) note(m, run_self_test(comm));
  WEFT_TRY(confer(comm, WEFT_LOG_WARN, "a domain"));
  if (unhindered(m)) note(m, check_self_test(comm));
  return confer(comm, WEFT_LOG_WARN, "a domain");
}

static bool any_unhindered(const weft_comm *comm) {
  for (int r = 0; r < comm->ranks; r++)
    if (!*comm->multicast->all[r].obstacle) return true;
  return false;
}

static weft_status make_object(weft_comm *comm) {
  weft_multicast *m = comm->multicast;
  weft_fd_server *fd_server = NULL;
  bool bound = false;
  weft_status status = share_object(comm, &fd_server);
  weft_fd_server_stop(fd_server);
  if (status == WEFT_OK) status = try_object(comm, &bound);
  if (bound) weft_gpu_multicast_unbind(&m->object, 0, roundup(offsetof(weft_control, probes), m->object.granule));
  WEFT_TRY(status);
  comm->topology.multicast = unhindered(m);
  m->anywhere = any_unhindered(comm);
  if (unhindered(m)) return WEFT_OK;
  weft_gpu_multicast_release(&m->object);
  m->object = (weft_multicast_object){0};
  return WEFT_OK;
}

weft_status weft_multicast_start(weft_comm *comm) {
  int64_t wanted = 1;
  weft_multicast *m = comm->multicast = calloc(1, sizeof *m + comm->ranks * sizeof(report));
  WEFT_TRY(weft_vote(comm->bootstrap, m ? weft_setting_number("WEFT_MULTICAST", 0, 1, &wanted)
                                        : weft_not_ok(weft_system_error("list the ranks"))));
  while (!weft_is_neighbour(comm, m->first)) m->first++;
  note(m, check_domain(comm, wanted));
  WEFT_TRY(confer(comm, WEFT_LOG_INFO, "a domain"));
  return any_unhindered(comm) ? make_object(comm) : WEFT_OK;
}

void weft_multicast_stop(weft_comm *comm) {
  weft_device_scope scope;
  if (comm->multicast && comm->multicast->object.vendor && weft_device_enter(comm->device, &scope) == WEFT_OK) {
    weft_gpu_multicast_release(&comm->multicast->object);
    weft_device_leave(&scope);
  }
  free(comm->multicast);
}

/* Ranks unbind at their own pace, so an extent is free only once none of them has it bound. */
static void free_extents(const weft_comm *comm) {
  weft_multicast *m = comm->multicast;
  uint8_t bound[sizeof m->mine.part.bound] = {0};
  for (int r = 0; r < comm->ranks; r++)
    for (size_t i = 0; i < sizeof bound && weft_is_neighbour(comm, r); i++) bound[i] |= m->all[r].part.bound[i];
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++)
    if (!(bound[slot / 8] >> slot % 8 & 1)) m->extents[slot] = (extent){0};
}

/* The lowest offset from which `bytes` overlap no extent. */
static size_t first_gap(const weft_multicast *m, size_t bytes) {
  size_t offset = 0, before;
  do {
    before = offset;
    for (const extent *e = m->extents; e < m->extents + WEFT_MAX_WINDOWS; e++)
      if (offset < e->offset + e->bytes && e->offset < offset + bytes) offset = e->offset + e->bytes;
  } while (offset != before);
  return offset;
}

/* Binds this rank's part, which starts `lead` bytes into a granule. */
static weft_status bind_at(const weft_window *window, extent place, size_t lead) {
  const weft_comm *comm = window->comm;
  weft_binding binding = {place.offset, place.bytes, &window->mappings[comm->rank]->region,
                          window->spans[comm->rank].base - lead};
  for (int r = 0, i = 0; r < comm->ranks; r++)
    if (weft_is_neighbour(comm, r)) binding.all[i++] = window->spans[r].base - lead;
  WEFT_ON_DEVICE(comm->device);
  return weft_gpu_multicast_bind(&comm->multicast->object, &binding);
}

static extent *extent_of(const weft_window *window) {
  return &window->comm->multicast->extents[window->id % WEFT_MAX_WINDOWS];
}

static weft_status bind_part(weft_window *window) {
  const weft_comm *comm = window->comm;
  weft_multicast *m = comm->multicast;
  if (window->in_host_memory) return WEFT_ERROR(WEFT_UNSUPPORTED, "a switch does not reach host memory");
  size_t lead = m->mine.part.lead, common = SIZE_MAX;
  for (int r = 0; r < comm->ranks; r++) {
    if (!weft_is_neighbour(comm, r)) continue;
    if (m->all[r].part.lead != lead)
      return WEFT_ERROR(WEFT_UNSUPPORTED, "its part and rank %d's start at different places in a page of %zu bytes", r,
                        m->object.granule);
    common = MIN(common, window->spans[r].bytes);
  }
  free_extents(comm);
  extent place = {.bytes = roundup(lead + common, m->object.granule)};
  place.offset = first_gap(m, place.bytes);
  if (place.offset + place.bytes > m->object.bytes)
    return WEFT_ERROR(WEFT_EXHAUSTED, "the comm's %zu bytes of multicast addresses have no room for %zu more",
                      m->object.bytes, place.bytes);
  WEFT_TRY(bind_at(window, place, lead));
  *extent_of(window) = place;
  window->multicast = m->object.base + place.offset + lead;
  window->multicast_bytes = common;
  return WEFT_OK;
}

static weft_status bind_together(weft_window *window) {
  const weft_comm *comm = window->comm;
  weft_multicast *m = comm->multicast;
  if (comm->topology.multicast) {
    memset(&m->mine, 0, sizeof m->mine);
    m->mine.part.lead = (uintptr_t)window->spans[comm->rank].base % m->object.granule;
    for (int slot = 0; slot < comm->window_slots; slot++)
      m->mine.part.bound[slot / 8] |= (comm->windows[slot] && comm->windows[slot]->multicast) << slot % 8;
  }
  WEFT_TRY(confer(comm, WEFT_LOG_INFO, "a window"));
  if (unhindered(m)) note(m, bind_part(window));
  WEFT_TRY(confer(comm, WEFT_LOG_INFO, "a window"));
  if (!unhindered(m)) weft_multicast_unbind(window);
  return WEFT_OK;
}

weft_status weft_multicast_bind(weft_window *window) {
  const weft_multicast *m = window->comm->multicast;
  if (m->anywhere) WEFT_TRY(bind_together(window));
  if (!window->multicast) memcpy(window->multicast_obstacle, m->obstacle, sizeof m->obstacle);
  return WEFT_OK;
}

void weft_multicast_suspend(weft_window *window) {
  weft_device_scope scope;
  if (!window->multicast || window->unbound || weft_device_enter(window->comm->device, &scope) != WEFT_OK) return;
  weft_gpu_multicast_unbind(&window->comm->multicast->object, extent_of(window)->offset, extent_of(window)->bytes);
  weft_device_leave(&scope);
  window->unbound = true;
}

weft_status weft_multicast_resume(weft_window *window) {
  if (!window->unbound) return WEFT_OK;
  WEFT_TRY(bind_at(window, *extent_of(window), (uintptr_t)window->multicast % window->comm->multicast->object.granule));
  window->unbound = false;
  return WEFT_OK;
}

void weft_multicast_unbind(weft_window *window) {
  weft_multicast_suspend(window);
  window->multicast = NULL;
  window->unbound = false;
}
