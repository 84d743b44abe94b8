/* Errors, the log and settings. */
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/support.h"

static __thread char last_error[WEFT_MESSAGE_BYTES];

const char *weft_status_name(weft_status status) {
  static const char *const names[] = {"WEFT_OK",  "WEFT_INVALID", "WEFT_UNSUPPORTED", "WEFT_EXHAUSTED", "WEFT_SYSTEM",
                                      "WEFT_GPU", "WEFT_TIMEOUT", "WEFT_PEER_LOST",   "WEFT_MISMATCH",  "WEFT_ABORTED"};
  return (size_t)status < sizeof names / sizeof *names ? names[status] : "an unknown status";
}

const char *weft_last_error(void) { return last_error; }

void weft_set_last_error(const char *format, ...) {
  char message[WEFT_MESSAGE_BYTES];
  va_list args;
  va_start(args, format);
  if (vsnprintf(message, sizeof message, format, args) >= (int)sizeof message)
    memcpy(message + sizeof message - sizeof "...", "...", sizeof "...");
  va_end(args);
  memcpy(last_error, message, sizeof message);
}

weft_status weft_system_error(const char *what) {
  int code = errno;
  const char *remedy = code == EMFILE || code == ENFILE ? "; raise the limit on open files (ulimit -n)"
                       : weft_is_shortage(code) || code == ENOSPC
                           ? "; free some memory or raise its limit (ulimit -v, cgroup)"
                       : code == EAGAIN ? "; raise the limit on threads (ulimit -u, cgroup)"
                                        : NULL;
  return WEFT_ERROR(remedy ? WEFT_EXHAUSTED : WEFT_SYSTEM, "cannot %s: %m%s", what, remedy ? remedy : "");
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

void weft_sort(double *values, int count) { qsort(values, count, sizeof *values, ascending); }

void weft_list_ranks(const bool *listed, int ranks, char *text, size_t capacity) {
  int count = 0, shown = 0;
  for (int r = 0; r < ranks; r++) count += listed[r];
  size_t used = snprintf(text, capacity, count == 1 ? "rank" : "ranks");
  for (int r = 0; r < ranks && used + 48 < capacity; r++) {
    if (!listed[r]) continue;
    int first = r;
    while (r + 1 < ranks && listed[r + 1]) r++;
    used += snprintf(text + used, capacity - used, "%s %d", shown ? "," : "", first);
    if (r > first) used += snprintf(text + used, capacity - used, "-%d", r);
    shown += r - first + 1;
  }
  if (shown < count) snprintf(text + used, capacity - used, " and %d more", count - shown);
}

void weft_json_text(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
    if (*c < ' ' || *c == '"' || *c == '\\') fprintf(out, "\\u%04x", *c);
    else fputc(*c, out);
  }
  fputc('"', out);
}

static const char *const level_names[] = {"off", "warn", "info", "debug"};
static int log_level; /* -1 if the setting is wrong */
static pthread_once_t log_level_once = PTHREAD_ONCE_INIT;

static void read_log_level(void) {
  const char *name = weft_setting("WEFT_LOG");
  log_level = name ? WEFT_LOG_DEBUG : 0;
  while (name && log_level >= 0 && strcasecmp(name, level_names[log_level]) != 0) log_level--;
}

weft_status weft_log_check(void) {
  pthread_once(&log_level_once, read_log_level);
  WEFT_REQUIRE(log_level >= 0, "WEFT_LOG must be off, warn, info or debug");
  return WEFT_OK;
}

void weft_log(weft_log_level level, const char *format, ...) {
  pthread_once(&log_level_once, read_log_level);
  if ((int)level > MAX(log_level, WEFT_LOG_ALWAYS)) return;
  char message[2 * WEFT_MESSAGE_BYTES];
  va_list args;
  va_start(args, format);
  vsnprintf(message, sizeof message, format, args);
  va_end(args);
  fprintf(stderr, "weft %s [%d] %s\n", level_names[MAX(level, WEFT_LOG_WARN)], getpid(), message);
}

static const char *(*default_of)(const char *name);

void weft_setting_defaults(const char *(*lookup)(const char *name)) { default_of = lookup; }

const char *weft_setting(const char *name) {
  const char *text = getenv(name);
  return text && *text ? text : default_of ? default_of(name) : NULL;
}

weft_status weft_setting_number(const char *name, int64_t least, int64_t most, int64_t *value) {
  const char *text = weft_setting(name);
  if (!text) return WEFT_OK;
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  WEFT_REQUIRE(!errno && end != text && !*end && number >= least && number <= most,
               "%s is \"%s\"; set it to a whole number from %" PRId64 " to %" PRId64, name, text, least, most);
  *value = number;
  return WEFT_OK;
}

weft_status weft_options_read(const void *given, void *options, size_t size) {
  memset(options, 0, size);
  if (!given) return WEFT_OK;
  size_t theirs = *(const size_t *)given;
  WEFT_REQUIRE(theirs >= sizeof theirs && theirs <= 4096, "the options' size is %zu; set it to their sizeof", theirs);
  for (size_t at = size; at < theirs; at++)
    if (((const char *)given)[at])
      return WEFT_ERROR(WEFT_UNSUPPORTED, "the options set a field that this weft does not have; use a newer weft");
  memcpy(options, given, MIN(size, theirs));
  return WEFT_OK;
}
