/* Suspending a comm. Memory returns to the device only when its owner and every peer have unmapped it. The control
 * blocks stay, and with them the watch, the channels' counts and the tables of windows and registrations. */
#include <weft/elastic.h>

#include "runtime/comm/multicast.h"
#include "runtime/comm/registrar.h"
#include "runtime/comm/revoke.h"
#include "runtime/comm/window.h"
#include "runtime/diagnostics/health.h"
#include "runtime/memory/backing.h"
#include "runtime/proxy/state.h"

/* What a rank tells the others. They may have windows that it has destroyed, and lack some that it has. */
typedef struct share {
  uint8_t slots[WEFT_MAX_WINDOWS / 8]; /* of the windows whose parts it gives up */
  weft_handle handle;                  /* for one of those at a time */
} share;

static bool gives_up(const share *s, int slot) { return s->slots[slot / 8] >> slot % 8 & 1; }

/* A NIC has the pages that were registered, and peers have their keys. */
static void keep_what_nics_reach(const weft_ports *ports) {
  if (!ports) return;
  for (const weft_window_registration *r = ports->windows; r; r = r->next)
    if (r->direct && r->opened == &ports->transports[WEFT_TRANSPORT_RDMA]) r->mapping->resident = true;
}

/* NULL for a rank of this process, which shares its mapping, and for a part that is not mapped here. */
static weft_mapping *opened_part(const weft_window *window, int rank) {
  weft_mapping *part = window ? window->mappings[rank] : NULL;
  return part && part->region.origin == WEFT_OPENED ? part : NULL;
}

static weft_status check_state(const weft_comm *comm, bool suspended, const share *all) {
  WEFT_ENSURE(all, "list the ranks");
  WEFT_REQUIRE(comm->suspended == suspended, "the comm is %s; suspend and resume it in turn, on every rank",
               suspended ? "not suspended" : "suspended already");
  if (!comm->members[comm->rank].mapping->region.legacy) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "this GPU's memory is shared by legacy IPC, and so cannot come back at the same addresses; destroy "
                    "the comm instead, and make a new one");
}

static weft_status finish_work(weft_comm *comm) {
  WEFT_TRY(weft_health_await_device(comm));
  WEFT_TRY(weft_comm_trim(comm));
  int64_t timeout_ms = comm->bootstrap->job.timeout_ms;
  if (!comm->ports || weft_ports_drain(comm->ports, -1, timeout_ms)) return weft_comm_status(comm);
  WEFT_TRY(weft_comm_status(comm));
  return weft_library_fail(comm, WEFT_ERROR(WEFT_TIMEOUT,
                                            "what rank %d sent before it was to suspend did not arrive within %ld ms; "
                                            "check the network, or raise WEFT_TIMEOUT_MS",
                                            comm->rank, timeout_ms));
}

static weft_status save(weft_comm *comm) {
  keep_what_nics_reach(comm->ports);
  WEFT_TRY(weft_mappings_save(comm, comm->stream));
  for (int slot = 0; slot < comm->window_slots; slot++) {
    weft_window *window = comm->windows[slot];
    if (window) window->gives_up_memory = window->owns_memory && window->mappings[comm->rank]->saved;
  }
  return WEFT_OK;
}

static share share_of(const weft_comm *comm) {
  share mine = {0};
  for (int slot = 0; slot < comm->window_slots; slot++)
    mine.slots[slot / 8] |= (comm->windows[slot] && comm->windows[slot]->gives_up_memory) << slot % 8;
  return mine;
}

static weft_status vacate(weft_comm *comm, const share *all) {
  for (int slot = 0; slot < comm->window_slots; slot++) {
    weft_window *window = comm->windows[slot];
    if (window && window->gives_up_memory) weft_multicast_suspend(window);
    for (int r = 0; window && r < comm->ranks; r++)
      if (gives_up(&all[r], slot) && opened_part(window, r)) WEFT_TRY(weft_mapping_vacate(window->mappings[r]));
  }
  return weft_mappings_vacate(comm);
}

/* For a rank that has its own memory. After a failure it may lack its peers', which a replay must then not touch. */
static void end_suspension(weft_comm *comm, bool failed) {
  if (failed) weft_comm_stop_kernels(comm, comm->rank);
  for (int slot = 0; slot < comm->window_slots; slot++)
    if (comm->windows[slot]) comm->windows[slot]->gives_up_memory = false;
  comm->suspended = false;
}

static weft_status suspend(weft_comm *comm, share *all) {
  weft_bootstrap *bootstrap = comm->bootstrap;
  WEFT_TRY(weft_vote(bootstrap, finish_work(comm))); /* after which no peer writes to this rank */
  WEFT_TRY(weft_vote(bootstrap, save(comm)));
  share mine = share_of(comm);
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &mine, all, sizeof mine));
  weft_status status = vacate(comm, all);
  if (status == WEFT_OK) return weft_bootstrap_barrier(bootstrap); /* after which the memory is free */
  return weft_library_fail(comm, WEFT_ERROR(status, "rank %d cannot suspend: %s", comm->rank, weft_last_error()));
}

weft_status weft_comm_suspend(weft_comm *comm) {
  WEFT_REQUIRE(comm, "weft_comm_suspend needs a comm");
  WEFT_RANGE(comm, "weft_comm_suspend");
  WEFT_TRY(weft_comm_status(comm));
  WEFT_ON_DEVICE(comm->device);
  WEFT_SCOPED share *all = calloc(comm->ranks, sizeof *all);
  WEFT_TRY(weft_vote(comm->bootstrap, check_state(comm, false, all)));
  comm->suspended = true;
  weft_status status = suspend(comm, all);
  if (status == WEFT_OK) return WEFT_OK;
  WEFT_TRY(weft_mappings_restore(comm, comm->stream));
  end_suspension(comm, weft_library_has_failed(comm));
  return status;
}

static weft_status offer_part(weft_window *window, weft_offer **offer, weft_handle *handle) {
  if (!window || !window->gives_up_memory) return WEFT_OK;
  weft_mapping *own = window->mappings[window->comm->rank];
  WEFT_TRY(weft_multicast_resume(window));
  return weft_offer_mapping(own, own->region.base, own->region.bytes, offer, handle);
}

static weft_status reopen_parts(const weft_comm *comm, int slot, const share *all) {
  for (int distance = 1; distance < comm->ranks; distance++) {
    int r = (comm->rank + distance) % comm->ranks; /* so that the ranks do not all ask the same one at once */
    weft_mapping *part = opened_part(comm->windows[slot], r);
    weft_status status = part && gives_up(&all[r], slot) ? weft_import_again(&all[r].handle, part) : WEFT_OK;
    if (status != WEFT_OK) return WEFT_ERROR(status, "cannot map rank %d's part of a window: %s", r, weft_last_error());
  }
  return WEFT_OK;
}

static weft_status share_again(const weft_comm *comm, int slot, share *mine, share *all) {
  weft_offer *offer = NULL;
  weft_status status = weft_vote(comm->bootstrap, offer_part(comm->windows[slot], &offer, &mine->handle));
  status = status ?: weft_bootstrap_allgather(comm->bootstrap, mine, all, sizeof *mine);
  status = status ?: weft_vote_on_parts(comm, reopen_parts(comm, slot, all));
  weft_withdraw(offer);
  return status;
}

static weft_status share_all_again(const weft_comm *comm, share *all) {
  share mine = share_of(comm);
  WEFT_TRY(weft_bootstrap_allgather(comm->bootstrap, &mine, all, sizeof mine));
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++) {
    bool any = false;
    for (int r = 0; r < comm->ranks; r++) any |= gives_up(&all[r], slot);
    if (any) WEFT_TRY(share_again(comm, slot, &mine, all));
  }
  return WEFT_OK;
}

weft_status weft_comm_resume(weft_comm *comm) {
  WEFT_REQUIRE(comm, "weft_comm_resume needs a comm");
  if (weft_mesh_inherited(comm->bootstrap->mesh)) return weft_comm_status(comm);
  WEFT_RANGE(comm, "weft_comm_resume");
  WEFT_ON_DEVICE(comm->device);
  WEFT_SCOPED share *all = calloc(comm->ranks, sizeof *all);
  weft_status own = check_state(comm, true, all) ?: weft_mappings_restore(comm, comm->stream);
  if (own == WEFT_OK) weft_registrar_trim(comm->registrar); /* the program may have given its memory new backing too */
  weft_status status = weft_vote(comm->bootstrap, own) ?: share_all_again(comm, all);
  if (status == WEFT_OK || (own == WEFT_OK && weft_library_has_failed(comm))) end_suspension(comm, status != WEFT_OK);
  return status;
}

bool weft_comm_suspended(const weft_comm *comm) { return comm->suspended; }

weft_memory_use weft_comm_memory(weft_comm *comm) {
  const weft_ports *ports = comm->ports;
  keep_what_nics_reach(ports);
  weft_memory_use use = weft_mappings_measure(comm);
  if (comm->topology.link != WEFT_LINK_HOST) use.resident_bytes += comm->members[comm->rank].mapping->region.bytes;
  if (ports) use.resident_bytes += ports->fifo.state->region.bytes;
  return use;
}

weft_status weft_library_alloc(weft_comm *comm, size_t bytes, void **pointer) {
  weft_mapping *mapping;
  WEFT_TRY(weft_library_usable(comm));
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(weft_mapping_alloc(bytes, false, &mapping));
  mapping->owner = comm;
  weft_mapping_lend(mapping);
  *pointer = mapping->region.base;
  return WEFT_OK;
}
