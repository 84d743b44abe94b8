/* For libraries that stand on weft: report errors, log, read settings and start threads as weft itself does. */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <weft/bootstrap.h>
#include <weft/gpu.h>

/* Sets this thread's weft_last_error, which may itself be one of the arguments. */
WEFT_API void weft_set_last_error(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For `return WEFT_ERROR(WEFT_INVALID, "...", ...);`. */
#define WEFT_ERROR(status, ...) (weft_set_last_error(__VA_ARGS__), (status))

/* Refuses the call with WEFT_INVALID unless `condition` holds. */
#define WEFT_REQUIRE(condition, ...)                                \
  do {                                                              \
    if (!(condition)) return WEFT_ERROR(WEFT_INVALID, __VA_ARGS__); \
  } while (0)

/* Sets the last error to "cannot `what`: " and errno's text. Returns WEFT_EXHAUSTED if something ran out,
 * and otherwise WEFT_SYSTEM. */
WEFT_API weft_status weft_system_error(const char *what);

/* Returns from the calling function, with errno's error, unless `condition` holds. */
#define WEFT_ENSURE(condition, what)                               \
  do {                                                             \
    if (!(condition)) return weft_not_ok(weft_system_error(what)); \
  } while (0)

/* Spells out for compilers and analysers that an error made elsewhere is one. */
static inline weft_status weft_not_ok(weft_status status) { return status == WEFT_OK ? WEFT_SYSTEM : status; }

/* Frees a heap variable when it goes out of scope: `WEFT_SCOPED int *ranks = calloc(...);`. */
#define WEFT_SCOPED __attribute__((cleanup(weft_free_scoped)))

/* The cleanup function of WEFT_SCOPED. */
static inline void weft_free_scoped(void *variable) { free(*(void **)variable); }

/* Runs the rest of the enclosing block between weft_device_enter and weft_device_leave. */
#define WEFT_ON_DEVICE(device)                         \
  weft_device_scope weft_entered_;                     \
  WEFT_TRY(weft_device_enter(device, &weft_entered_)); \
  __attribute__((cleanup(weft_device_leave), unused)) const weft_device_scope weft_scope_ = weft_entered_

/* Collective. weft_bootstrap_agree, spelled so that an analyser sees that it fails wherever `mine` is a failure. */
static inline weft_status weft_vote(weft_bootstrap *bootstrap, weft_status mine) {
  weft_status weft_agreed_ = weft_bootstrap_agree(bootstrap, mine);
  return weft_agreed_ == WEFT_OK ? mine : weft_agreed_;
}

/* The first is for what must not pass in silence, whatever WEFT_LOG says. */
typedef enum weft_log_level { WEFT_LOG_ALWAYS, WEFT_LOG_WARN, WEFT_LOG_INFO, WEFT_LOG_DEBUG } weft_log_level;

/* Writes one line to standard error, if the setting WEFT_LOG asks for `level`. */
WEFT_API void weft_log(weft_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* How long a wait lasts before its line is logged, unless WEFT_STALL_MS says otherwise. */
enum { WEFT_DEFAULT_STALL_MS = 60000 };

/* An environment variable, without white space or a pair of quotes around it. If it is unset or empty, the default
 * that has been given, or NULL. */
WEFT_API const char *weft_setting(const char *name);

/* For a binding whose users have settings of their own. `lookup` gives a setting's default, or NULL for weft's.
 * Call it before any other function, while there is one thread. */
WEFT_API void weft_setting_defaults(const char *(*lookup)(const char *name));

/* Overwrites `value` if the variable is set. Anything but a whole number in [least, most] is an error. */
WEFT_API weft_status weft_setting_number(const char *name, int64_t least, int64_t most, int64_t *value);

/* Copies an option struct that starts with its size, or NULL, into one of this version; the rest becomes zero.
 * Fields from a later version are refused unless they are zero. */
WEFT_API weft_status weft_options_read(const void *given, void *options, size_t size);

/* The thread takes no signals, which are the program's. A comm's failure that only it has seen counts as unread. */
WEFT_API weft_status weft_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#define WEFT_HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a, continued from `hash`, which is WEFT_HASH_START at first. */
static inline uint64_t weft_hash(uint64_t hash, const void *data, size_t bytes) {
  for (size_t i = 0; i < bytes; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
  return hash;
}
