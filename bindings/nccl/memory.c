/* Allocations, registrations and windows. */
#include <weft/memory.h>
#include <weft/registration.h>
#include <weft/window.h>

#include "bindings/nccl/fallback.h"
#include "bindings/nccl/signals.h"

/* With a fall-back the memory is its own, since NCCL is the choosier about what it registers. */
static ncclResult_t allocate(void **pointer, size_t bytes) {
  bool has_fall_back;
  TRY(weft_nccl_fallback_load(&has_fall_back));
  if (pointer && !bytes) return *pointer = NULL, ncclSuccess;
  return has_fall_back ? FALLBACK(ncclMemAlloc, pointer, bytes) : weft_nccl_result(weft_alloc(bytes, pointer));
}

ncclResult_t ncclMemAlloc(void **pointer, size_t bytes) { return weft_nccl_report(allocate(pointer, bytes)); }

ncclResult_t weft_nccl_unmap_windows(ncclComm_t comm) {
  bool any = false;
  for (resource t; t = (resource){DEREGISTERED_WINDOW}, weft_nccl_resource_take(comm, &t); any = true)
    if (t.fallback_comm && comm->fallback_comm)
      TRY(weft_nccl_fallback_await(comm, FALLBACK(ncclCommWindowDeregister, comm->fallback_comm, t.fallback_comm)));
  return any ? weft_nccl_result(weft_comm_trim(comm->comm)) : ncclSuccess;
}

/* A comm that is busy does it with its next window. One that has failed would wait for the kernels that hold. One
 * with no window on the `freed` memory may be another rank's, whose kernel waits for this thread's next call. */
static void unmap_if_at_rest(ncclComm_t comm, void *freed) {
  if (comm->in_progress || !comm->made || pthread_mutex_trylock(&comm->at_work)) return;
  if (weft_nccl_resource_read(comm, &(resource){DEREGISTERED_WINDOW, (uintptr_t)freed}) &&
      weft_comm_status(comm->comm) == WEFT_OK)
    weft_nccl_report(weft_nccl_unmap_windows(comm));
  pthread_mutex_unlock(&comm->at_work);
}

/* Deregistering must not wait for the device, so it cannot unmap. Freeing may, and so does it instead. */
static ncclResult_t deallocate(void *pointer) {
  bool has_fall_back;
  TRY(weft_nccl_fallback_load(&has_fall_back));
  if (!pointer) return ncclSuccess;
  weft_nccl_comm_each(unmap_if_at_rest, pointer);
  return has_fall_back ? FALLBACK(ncclMemFree, pointer) : weft_nccl_result(weft_free(pointer));
}

ncclResult_t ncclMemFree(void *pointer) { return weft_nccl_report(deallocate(pointer)); }

/* It is a hint: calls on memory that cannot be registered are staged. PyTorch's allocator gives it from any thread, so
 * a comm that is in another call takes it too, and does nothing. */
static ncclResult_t register_locally(ncclComm_t handle, void *buffer, size_t bytes, void **registration) {
  REQUIRE(registration && (buffer || !bytes), "ncclCommRegister needs a buffer, and a place for the registration");
  HOLD(comm, handle);
  bool is_ready = !comm->in_progress;
  if (is_ready && !comm->made) TRY(weft_nccl_comm_ready(comm));
  resource t = {REGISTRATION};
  if (is_ready && comm->fallback_comm)
    TRY(FALLBACK(ncclCommRegister, comm->fallback_comm, buffer, bytes, &t.fallback_comm));
  if (is_ready && bytes && comm->registers && !weft_library_has_failed(comm->comm) &&
      weft_registration_create(comm->comm, buffer, bytes, &t.registration) != WEFT_OK)
    weft_log(WEFT_LOG_INFO, "a buffer stays unregistered: %s", weft_last_error());
  ncclResult_t result = weft_nccl_resource_add(comm, &t);
  if (result == ncclSuccess) *registration = (void *)t.key;
  else weft_registration_destroy(t.registration);
  return result;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void *buffer, size_t bytes, void **registration) {
  return weft_nccl_report(register_locally(comm, buffer, bytes, registration));
}

/* A free follows, as a rule, which waits for the device. Peers are freeing too, and need this rank to unmap. */
static ncclResult_t deregister_locally(ncclComm_t handle, void *registration) {
  HOLD(comm, handle);
  resource t = {REGISTRATION, (uintptr_t)registration};
  REQUIRE(!registration || weft_nccl_resource_take(comm, &t), "%p is not registered with this comm", registration);
  weft_registration_destroy(t.registration);
  if (t.registration) weft_library_trim_registrations(comm->comm);
  return t.fallback_comm && comm->fallback_comm ? FALLBACK(ncclCommDeregister, comm->fallback_comm, t.fallback_comm)
                                                : ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *registration) {
  return weft_nccl_report(deregister_locally(comm, registration));
}

typedef struct range {
  void *buffer;
  size_t bytes;
  int flags; /* for the fall-back comm: weft does not rely on buffers being placed symmetrically */
  ncclWindow_t *place;
} range;

/* PyTorch keeps its watchdog from the comm meanwhile, so nobody would abort a kernel that holds. */
static ncclResult_t make_room(ncclComm_t comm) {
  if (!weft_nccl_resource_read(comm, &(resource){DEREGISTERED_WINDOW})) return ncclSuccess;
  weft_nccl_begin_waiting(comm);
  ncclResult_t result = weft_nccl_unmap_windows(comm);
  weft_nccl_end_waiting(comm);
  return result;
}

/* The program gets the fall-back comm's window if there is one, because NCCL's device API reads it. */
static ncclResult_t make_window(const operation *op) {
  const range *r = op->arguments;
  ncclComm_t comm = op->comm;
  TRY_WEFT(weft_comm_status(comm->comm));
  TRY(make_room(comm));
  TRY_WEFT(weft_nccl_signals_create(comm));
  resource t = {WINDOW, .buffer = r->buffer};
  weft_status status = weft_window_register(comm->comm, r->buffer, r->bytes, &t.window);
  /* As in NCCL, memory that cannot be shared gets a NULL window, and collectives still work on it. */
  if (status == WEFT_UNSUPPORTED) weft_log(WEFT_LOG_WARN, "a window stays unregistered: %s", weft_last_error());
  else TRY_WEFT(status);
  ncclWindow_t fallback_comm = NULL;
  ncclResult_t result = ncclSuccess;
  if (comm->fallback_comm)
    result = weft_nccl_fallback_await(
        comm, FALLBACK(ncclCommWindowRegister, comm->fallback_comm, r->buffer, r->bytes, &fallback_comm, r->flags));
  t.key = (uintptr_t)(t.fallback_comm = fallback_comm);
  if (result == ncclSuccess && (t.window || fallback_comm)) result = weft_nccl_resource_add(comm, &t);
  if (result == ncclSuccess) *r->place = (ncclWindow_t)t.key;
  else weft_window_destroy(t.window);
  return result;
}

static ncclResult_t queue_window(ncclComm_t handle, range r) {
  HOLD(comm, handle);
  operation op = {SET_UP, comm, .run = make_window, &r, sizeof r, .votes = true};
  TRY(weft_nccl_comm_awake(comm));
  TRY(weft_nccl_admit(&op));
  ncclResult_t result = r.place ? weft_nccl_comm_open(comm)
                                : FAILURE(ncclInvalidArgument, "ncclCommWindowRegister needs a place for the window");
  return result == ncclSuccess ? weft_nccl_submit(&op) : weft_nccl_refuse(&op, result);
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags) {
  return weft_nccl_answer(queue_window(comm, (range){buffer, bytes, flags, window}));
}

static ncclResult_t deregister_window(ncclComm_t handle, ncclWindow_t window) {
  HOLD(comm, handle);
  if (!window) return ncclSuccess;
  resource t = {WINDOW, (uintptr_t)window};
  REQUIRE(weft_nccl_resource_take(comm, &t), "%p is not a window of this comm", (void *)window);
  weft_window_destroy(t.window);
  t.kind = DEREGISTERED_WINDOW;
  t.key = (uintptr_t)t.buffer;
  return weft_nccl_resource_add(comm, &t);
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  return weft_nccl_report(deregister_window(comm, window));
}
