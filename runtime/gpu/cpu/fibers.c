/* A block on the CPU target: one thread, on which each lane is a fiber that runs until it reaches a barrier or
 * a wait. A switch does not synchronise for ThreadSanitizer, so races between lanes are found too. */
#undef _FORTIFY_SOURCE /* its longjmp refuses to change stacks */
#include <fenv.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#include "runtime/base/process.h"
#include "runtime/gpu/cpu/device.h"
#include "runtime/gpu/cpu/sanitizers.h"

enum { STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10, NAP_US = 200, NUMBERED_BARRIERS = 16 };

typedef struct fiber {
  jmp_buf resume;
  ucontext_t *start; /* of a lane that has never run */
  sanitizer_fiber sanitizer;
} fiber;

typedef struct barrier {
  uint32_t members, arrived;
  uint32_t round;
  bool dissent, outcome;
  char sync[2]; /* addresses for ThreadSanitizer, by the round's parity */
} barrier;

typedef struct lane {
  fiber fiber;
  ucontext_t start;
  char *mapping;
  const barrier *parked; /* until its round passes `round` */
  uint32_t round;
  bool ended, fenced, depends;
  weft_bulk_copy *stores;
} lane;

struct weft_fibers {
  fiber scheduler;
  lane *lanes[WEFT_CPU_MOST_THREADS], *running;
  uint32_t made, live;
  barrier numbered[NUMBERED_BARRIERS];
  barrier in_warp[WEFT_CPU_MOST_THREADS]; /* by the group's middle lane, which no group of another size has */
  void (*entry)(const void *args);
  const void *args;
  bool advanced, alert;   /* in this round some lane got past a barrier or to its end; some lane was not drowsy */
  char started, finished; /* addresses for ThreadSanitizer */
};

__thread weft_lane_place weft_lane;
static __thread weft_fibers *here;

/* Not by swapcontext, which makes a system call for the signal mask each time. */
UNCHECKED static void switch_fiber(fiber *from, fiber *to) {
  if (!_setjmp(from->resume)) {
    ucontext_t *start = to->start;
    to->start = NULL;
    sanitizer_before_switch(&from->sanitizer, &to->sanitizer);
    if (start) setcontext(start);
    _longjmp(to->resume, 1);
  }
  sanitizer_after_switch(&from->sanitizer, &here->scheduler.sanitizer);
}

UNCHECKED static void release_if_full(barrier *b) {
  if (!b->arrived || b->arrived < b->members) return;
  b->outcome = !b->dissent;
  b->dissent = false;
  b->arrived = 0;
  b->round++;
  here->advanced = true;
}

UNCHECKED static bool vote(barrier *b, uint32_t members, bool value) {
  lane *self = here->running;
  self->parked = b;
  self->round = b->round;
  sanitizer_release(&b->sync[self->round % 2]);
  b->members = members;
  b->dissent |= !value;
  b->arrived++;
  release_if_full(b);
  switch_fiber(&self->fiber, &here->scheduler);
  sanitizer_acquire(&b->sync[self->round % 2]);
  return b->outcome;
}

UNCHECKED bool weft_lane_vote(uint32_t number, uint32_t threads, bool value) {
  return vote(&here->numbered[number], number ? threads : here->live, value);
}

UNCHECKED static barrier *barrier_in_warp(uint32_t lanes) {
  return &here->in_warp[weft_lane.thread / lanes * lanes + lanes / 2];
}

UNCHECKED bool weft_lane_vote_in_warp(uint32_t lanes, bool value) {
  if (lanes == 1) return value;
  barrier *b = barrier_in_warp(lanes);
  uint32_t first = weft_lane.thread / lanes * lanes, live = 0;
  for (uint32_t i = first; !b->arrived && i < first + lanes && i < weft_lane.threads; i++)
    live += !here->lanes[i]->ended;
  return vote(b, b->arrived ? b->members : live, value);
}

/* A lane that has ended is waited for no longer, as on a GPU. */
UNCHECKED static void leave_barrier(barrier *b) {
  b->members--;
  release_if_full(b);
}

UNCHECKED weft_bulk_copy **weft_lane_stores(void) { return &here->running->stores; }

UNCHECKED void weft_lane_yield(bool drowsy) {
  here->alert |= !drowsy;
  switch_fiber(&here->running->fiber, &here->scheduler);
}

UNCHECKED void weft_lane_note_fence(void) {
  __atomic_thread_fence(__ATOMIC_ACQ_REL);
  here->running->fenced = true;
}

UNCHECKED void weft_lane_note_dependence(void) { here->running->fenced = here->running->depends = true; }

UNCHECKED void weft_lane_note_read(const void *word) {
  if (here->running->depends) sanitizer_acquire((void *)word);
}

UNCHECKED void weft_lane_note_write(void *word) {
  if (here->running->fenced) sanitizer_release(word);
}

UNCHECKED static void run_lane(void) {
  lane *self = here->running;
  sanitizer_after_switch(&self->fiber.sanitizer, &here->scheduler.sanitizer);
  for (;;) {
    sanitizer_acquire(&here->started);
    here->entry(here->args);
    weft_lane_await_writes();
    sanitizer_release(&here->finished);
    self->ended = true;
    here->live--;
    leave_barrier(&here->numbered[0]);
    for (uint32_t lanes = 2; lanes <= weft_lane.warp_size; lanes *= 2) leave_barrier(barrier_in_warp(lanes));
    here->advanced = true;
    switch_fiber(&self->fiber, &here->scheduler);
  }
}

static weft_status add_lane(weft_fibers *pool) {
  char *mapping =
      mmap(NULL, GUARD_BYTES + STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  WEFT_ENSURE(mapping != MAP_FAILED, "map a lane's stack");
  lane *made = mprotect(mapping, GUARD_BYTES, PROT_NONE) ? NULL : calloc(1, sizeof *made);
  if (!made) munmap(mapping, GUARD_BYTES + STACK_BYTES);
  WEFT_ENSURE(made, "make a lane");
  pool->lanes[pool->made++] = made;
  made->mapping = mapping;
  ucontext_t *context = made->fiber.start = &made->start;
  fesetenv(FE_DFL_ENV); /* the lane inherits this: the program may have asked for subnormals to be flushed */
  getcontext(context);
  context->uc_stack = (stack_t){.ss_sp = mapping + GUARD_BYTES, .ss_size = STACK_BYTES};
  makecontext(context, run_lane, 0);
  sanitizer_create(&made->fiber.sanitizer, mapping + GUARD_BYTES, STACK_BYTES);
  return WEFT_OK;
}

void weft_fibers_destroy(weft_fibers *pool) {
  for (uint32_t i = 0; pool && i < pool->made; i++) {
    sanitizer_destroy(&pool->lanes[i]->fiber.sanitizer);
    munmap(pool->lanes[i]->mapping, GUARD_BYTES + STACK_BYTES);
    free(pool->lanes[i]);
  }
  free(pool);
}

/* Gives each lane that can run one turn. Returns whether any could. */
UNCHECKED static bool run_round(const uint16_t *order) {
  bool ran = false;
  here->advanced = here->alert = false;
  for (uint32_t i = 0; i < weft_lane.threads; i++) {
    lane *next = here->lanes[order[i]];
    if (next->ended || (next->parked && next->parked->round == next->round)) continue;
    next->parked = NULL;
    weft_lane.thread = order[i];
    here->running = next;
    switch_fiber(&here->scheduler, &next->fiber);
    ran = true;
  }
  return ran;
}

/* Not by usleep, at which ThreadSanitizer visits every fiber. */
static void nap(void) { clock_nanosleep(CLOCK_MONOTONIC, 0, &(struct timespec){.tv_nsec = NAP_US * 1000L}, NULL); }

UNCHECKED static bool run_block(uint64_t seed) {
  uint32_t threads = here->live = weft_lane.threads;
  uint16_t order[WEFT_CPU_MOST_THREADS];
  for (uint32_t i = 0; i < threads; i++) {
    here->lanes[i]->ended = here->lanes[i]->fenced = here->lanes[i]->depends = false;
    uint32_t other = weft_next_random(&seed) % (i + 1);
    order[i] = (uint16_t)i;
    order[i] = order[other];
    order[other] = (uint16_t)i;
  }
  sanitizer_release(&here->started);
  while (here->live && run_round(order)) {
    if (!here->advanced && here->alert) sched_yield();
    if (!here->advanced && !here->alert) nap();
  }
  sanitizer_acquire(&here->finished);
  return !here->live;
}

UNCHECKED weft_status weft_fibers_run(weft_fibers **pool, const weft_kernel *kernel, const void *args,
                                      weft_lane_place place, uint64_t seed) {
  if (!*pool) {
    WEFT_ENSURE(*pool = calloc(1, sizeof **pool), "make lanes");
    sanitizer_adopt_thread(&(*pool)->scheduler.sanitizer);
  }
  here = *pool;
  while (here->made < place.threads) WEFT_TRY(add_lane(here));
  here->entry = (void (*)(const void *))kernel->entry;
  here->args = args;
  weft_lane = place;
  if (run_block(seed)) return WEFT_OK;
  weft_fibers_destroy(*pool); /* its lanes are stuck in the middle of the kernel */
  *pool = NULL;
  return WEFT_ERROR(WEFT_GPU,
                    "block %u of %s is deadlocked: its threads wait at different barriers; make every thread "
                    "of a group take part in each of the group's calls",
                    place.block, kernel->name);
}

uint64_t weft_lane_nanoseconds(void) { return (uint64_t)weft_now_ns(); }
