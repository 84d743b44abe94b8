/* The runtime's multicast objects, with the CPU target's emulation made to fail as a switch can. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <weft/lanes.h>

#include "runtime/gpu/multicast.h"
#include "tests/harness/ranks.h"

typedef enum flaw { NO_FLAW, NO_DEVICE, NO_SLOT, NO_OPEN, NO_JOIN, NO_BIND, WRONG_SUM, LOST_STORE, FLAWS } flaw;

/* Each rank is a thread, with a flaw of its own, and counts what it holds. */
static __thread flaw flawed;
static __thread int objects, bindings;

#define WRAP(name, ...)                   \
  weft_status __real_##name(__VA_ARGS__); \
  weft_status __wrap_##name(__VA_ARGS__)
#define REFUSE_IF(which) \
  if (flawed == (which)) return WEFT_ERROR(WEFT_GPU, "the driver refused")

WRAP(weft_gpu_multicast_check, void) {
  REFUSE_IF(NO_DEVICE);
  return __real_weft_gpu_multicast_check();
}

WRAP(weft_gpu_multicast_create, weft_multicast_object *object, weft_ipc_handle *ticket, int *fd) {
  REFUSE_IF(NO_SLOT);
  WEFT_TRY(__real_weft_gpu_multicast_create(object, ticket, fd));
  object->bytes = 64 * object->granule;
  return objects++, WEFT_OK;
}

WRAP(weft_gpu_multicast_open, weft_multicast_object *object, const weft_ipc_handle *ticket, int fd) {
  REFUSE_IF(NO_OPEN);
  return objects++, __real_weft_gpu_multicast_open(object, ticket, fd);
}

WRAP(weft_gpu_multicast_join, const weft_multicast_object *object) {
  REFUSE_IF(NO_JOIN);
  return __real_weft_gpu_multicast_join(object);
}

WRAP(weft_gpu_multicast_bind, const weft_multicast_object *object, const weft_binding *binding) {
  REFUSE_IF(NO_BIND);
  WEFT_TRY(__real_weft_gpu_multicast_bind(object, binding));
  return bindings++, WEFT_OK;
}

WRAP(weft_gpu_multicast_try, uint64_t *everywhere, uint64_t value, const uint64_t *addends, uint64_t *sum,
     weft_stream stream) {
  WEFT_TRY(__real_weft_gpu_multicast_try(everywhere, flawed == LOST_STORE ? 0 : value, addends, sum, stream));
  return *sum += flawed == WRONG_SUM, WEFT_OK;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
void __real_weft_gpu_multicast_unbind(const weft_multicast_object *object, size_t offset, size_t bytes);
void __wrap_weft_gpu_multicast_unbind(const weft_multicast_object *object, size_t offset, size_t bytes) {
  bindings--, __real_weft_gpu_multicast_unbind(object, offset, bytes);
}

void __real_weft_gpu_multicast_release(const weft_multicast_object *object);
void __wrap_weft_gpu_multicast_release(const weft_multicast_object *object) {
  objects -= object->vendor != 0, __real_weft_gpu_multicast_release(object);
}
// NOLINTEND(bugprone-reserved-identifier)

/* Allocates a window, and checks that its multicast address, if it has one, stands for each part in the domain. */
static weft_window *window_of(const rank *r, size_t bytes, bool with_multicast) {
  weft_window *window;
  OK(weft_window_alloc(r->comm, bytes, &window));
  char *address = weft_window_multicast(window);
  EXPECT(!address == !with_multicast);
  for (int peer = 0, device = 0; address && peer < r->count; peer++) {
    char *part = weft_window_span(window, peer).base;
    if (part) EXPECT(weft_lane_multicast(address + bytes - 1, device++) == part + bytes - 1);
  }
  return window;
}

static void leave(rank *r) {
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  EXPECT_THAT(!objects && !bindings, "%d objects and %d bindings are left", objects, bindings);
}

/* Ranks are threads, so they share standard error. */
static void fails_at_start(rank *r) {
  static const char *const reasons[FLAWS] = {[NO_SLOT] = "rank 0: the driver refused",
                                             [WRONG_SUM] = "rank 2: the switch made 7 of a sum of 6",
                                             [LOST_STORE] = "rank 2's stores do not arrive"};
  const char *reason = reasons[r->argument] ? reasons[r->argument] : "rank 2: the driver refused";
  int log = memfd_create("log", 0), before = dup(STDERR_FILENO);
  EXPECT(log >= 0 && before >= 0);
  meet(r);
  if (r->index == 0) dup2(log, STDERR_FILENO);
  flawed = r->index == (r->argument == NO_SLOT ? 0 : 2) ? (flaw)r->argument : NO_FLAW;
  meet(r);
  weft_status status = weft_comm_create(&r->options, &r->comm);
  meet(r);
  if (r->index == 0) dup2(before, STDERR_FILENO);
  meet(r);
  OK(status);
  EXPECT(!weft_comm_topology(r->comm)->multicast && !objects && !bindings);
  FAILS(weft_switch_create(window_of(r, 100, false), &(weft_switch){0}), WEFT_UNSUPPORTED, reason);
  if (r->index == 0) {
    char text[4096] = "";
    EXPECT(pread(log, text, sizeof text - 1, 0) > 0);
    const char *said = strstr(text, "goes without multicast");
    EXPECT_THAT(said && strstr(said, reason) && !strstr(said + 1, "goes without multicast"), "the log is:\n%s", text);
  }
  leave(r);
}

Test(multicast_fails_late, all_fall_back_and_the_log_says_why_once) {
  for (long which = NO_DEVICE; which < FLAWS; which++)
    RUN(fails_at_start, 3, which, .bare = true, .settings = {"WEFT_LOG=info"});
}

static void one_bind_fails(rank *r) {
  window_of(r, 5000, true);
  flawed = r->index == 1 ? NO_BIND : NO_FLAW;
  weft_window *refused = window_of(r, 5000, false), *on_host;
  OK(weft_window_alloc_host(r->comm, 5000, &on_host));
  FAILS(weft_switch_create(refused, &(weft_switch){0}), WEFT_UNSUPPORTED, "rank 1: the driver refused");
  FAILS(weft_switch_create(on_host, &(weft_switch){0}), WEFT_UNSUPPORTED, "does not reach host memory");
  EXPECT(bindings == 1);
  flawed = NO_FLAW;
  window_of(r, 5000, true);
  leave(r);
}

Test(multicast_fails_late, a_bind_that_fails_on_one_rank_costs_only_that_window) { RUN(one_bind_fails, 3); }

static void addresses_run_out(rank *r) {
  enum { QUARTER = 16 * 4096 };
  weft_window *windows[4];
  for (int i = 0; i < 4; i++) windows[i] = window_of(r, QUARTER - i, true);
  char *second = weft_window_multicast(windows[1]);
  EXPECT(objects == 1 && bindings == 4 && second == (char *)weft_window_multicast(windows[0]) + QUARTER);
  FAILS(weft_switch_create(window_of(r, 1, false), &(weft_switch){0}), WEFT_UNSUPPORTED, "no room for 4096 more");
  if (r->index == 0) weft_window_destroy(windows[1]);
  window_of(r, 1, false); /* the other rank may still use those addresses */
  if (r->index == 1) weft_window_destroy(windows[1]);
  window_of(r, QUARTER + 1, false);
  EXPECT(weft_window_multicast(window_of(r, QUARTER, true)) == second);
  leave(r);
}

Test(multicast, windows_share_one_object_until_it_is_full) { RUN(addresses_run_out, 2); }

static void rounds(rank *r) {
  for (int i = 0; i < (SANITIZED ? 20 : 200); i++) weft_window_destroy(window_of(r, 60L * 4096, true));
  leave(r);
}

Test(leaks, multicast_addresses_and_bindings_come_back) { RUN(rounds, 2); }

static void registered(rank *r) {
  weft_window *window;
  char *memory, *foreign = aligned_alloc(4096, 4096);
  OK(weft_alloc(3L * 4096, (void **)&memory));
  OK(weft_window_register(r->comm, memory + 4096L * r->index + 48, 5000, &window));
  for (int peer = 0; peer < r->count; peer++)
    EXPECT(weft_lane_multicast(weft_window_multicast(window), peer) == weft_window_span(window, peer).base);
  OK(weft_window_register(r->comm, memory + 16L * r->index, 5000, &window));
  FAILS(weft_switch_create(window, &(weft_switch){0}), WEFT_UNSUPPORTED, "different places in a page");
  OK(weft_window_register(r->comm, r->index ? memory : foreign, 100, &window));
  FAILS(weft_switch_create(window, &(weft_switch){0}), WEFT_UNSUPPORTED, "weft_alloc");
  leave(r);
  OK(weft_free(memory));
  free(foreign);
}

Test(multicast, registered_memory_must_be_wefts_and_start_alike_in_a_page) { RUN(registered, 2); }

static void two_domains(rank *r) {
  setenv("WEFT_HOST_ID", r->index % 2 ? "odd" : "even", 1);
  flawed = r->index == 3 ? (flaw)r->argument : NO_FLAW;
  OK(weft_comm_create(&r->options, &r->comm));
  bool has = r->index % 2 == 0 || r->argument == NO_FLAW;
  EXPECT(weft_comm_topology(r->comm)->multicast == has);
  for (int i = 0; i < 2; i++) window_of(r, 5000, has);
  leave(r);
}

Test(multicast, each_domain_has_its_own_or_goes_without) {
  RUN(two_domains, 4, NO_FLAW, .bare = true, .processes = true);
  RUN(two_domains, 4, NO_JOIN, .bare = true, .processes = true);
}
