/* What the sanitizers must be told about fibers. Without a sanitizer all of it is empty. */
#pragma once

#include <stddef.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_THREAD__) || __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define WITH_TSAN(...) __VA_ARGS__
#else
#define WITH_TSAN(...)
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define WITH_ASAN(...) __VA_ARGS__
#else
#define WITH_ASAN(...)
#endif

/* For the scheduler, whose state all fibers of a thread share by turns. */
#define UNCHECKED WITH_TSAN(__attribute__((no_sanitize("thread"))))
#define ANNOTATION UNCHECKED static inline __attribute__((always_inline))

typedef struct sanitizer_fiber {
  void *tsan, *fake_stack;
  const void *stack;
  size_t stack_bytes;
} sanitizer_fiber;

static inline void sanitizer_create(sanitizer_fiber *fiber, const void *stack, size_t bytes) {
  *fiber = (sanitizer_fiber){.stack = stack, .stack_bytes = bytes};
  WITH_TSAN(fiber->tsan = __tsan_create_fiber(0);)
}

static inline void sanitizer_adopt_thread(sanitizer_fiber *fiber) {
  *fiber = (sanitizer_fiber){0};
  WITH_TSAN(fiber->tsan = __tsan_get_current_fiber();)
}

static inline void sanitizer_destroy(sanitizer_fiber *fiber) {
  (void)fiber;
  WITH_TSAN(__tsan_destroy_fiber(fiber->tsan);)
  WITH_ASAN(__asan_unpoison_memory_region(fiber->stack, fiber->stack_bytes);)
}

ANNOTATION void sanitizer_before_switch(sanitizer_fiber *from, const sanitizer_fiber *to) {
  (void)from, (void)to;
  WITH_TSAN(__tsan_switch_to_fiber(to->tsan, __tsan_switch_to_fiber_no_sync);)
  WITH_ASAN(__sanitizer_start_switch_fiber(&from->fake_stack, to->stack, to->stack_bytes);)
}

/* A lane is always resumed by the scheduler, and that is how the scheduler's own stack becomes known. */
ANNOTATION void sanitizer_after_switch(sanitizer_fiber *now, sanitizer_fiber *scheduler) {
  (void)now, (void)scheduler;
  WITH_ASAN(bool lane = now != scheduler; __sanitizer_finish_switch_fiber(
                now->fake_stack, lane ? &scheduler->stack : NULL, lane ? &scheduler->stack_bytes : NULL);)
}

ANNOTATION void sanitizer_release(void *address) {
  (void)address;
  WITH_TSAN(__tsan_release(address);)
}

ANNOTATION void sanitizer_acquire(void *address) {
  (void)address;
  WITH_TSAN(__tsan_acquire(address);)
}
