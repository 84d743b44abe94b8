/* Errors, text, the log, and the checks of settings and options. */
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
#include <weft/binding.h>

#include "runtime/base/settings.h"
#include "runtime/base/support.h"

static __thread char last_error[WEFT_MESSAGE_BYTES];
static const weft_library_hooks *hooks;

void weft_library_set_hooks(const weft_library_hooks *given) { hooks = given; }
bool weft_gives_up(void) { return hooks && hooks->gives_up(); }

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
  if (vsnprintf(message, sizeof message, format, args) >= (int)sizeof message) {
    message[sizeof message - sizeof "..."] = '\0';
    memcpy(message + weft_text_mend(message), "...", sizeof "...");
  }
  va_end(args);
  if (hooks) hooks->rename_settings(message, sizeof message);
  weft_text_mend(message);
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

/* The bytes of the character of UTF-8 that `text` starts with: 0 if the text ends within it, and -1 if it is none. */
static int character_bytes(const char *text) {
  const unsigned char *c = (const unsigned char *)text;
  if (*c < 0x80) return 1;
  if (*c < 0xc2 || *c > 0xf4) return -1;
  int bytes = *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : 4;
  int least = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80, most = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
  for (int i = 1; i < bytes; i++, least = 0x80, most = 0xbf)
    if (c[i] < least || c[i] > most) return c[i] ? -1 : 0;
  return bytes;
}

size_t weft_text_mend(char *text) {
  char *c = text;
  for (int bytes; *c && (bytes = character_bytes(c)); c += abs(bytes))
    if (bytes < 0) *c = '?';
  *c = '\0';
  return c - text;
}

void weft_json_text(FILE *out, const char *text) {
  fputc('"', out);
  for (int bytes; *text && (bytes = character_bytes(text)); text += abs(bytes)) {
    if (bytes < 0) fputc('?', out);
    else if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\') fprintf(out, "\\u%04x", *text);
    else fwrite(text, 1, bytes, out);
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

/* A name that resembles no setting may well be the user's own, such as WEFT_HOME. */
static void log_unknown_settings(void) {
  weft_unknown_setting unknown;
  for (char **entry = environ; entry && *entry; entry++)
    if (weft_setting_is_unknown(*entry, &unknown))
      weft_log(unknown.misspelt ? WEFT_LOG_ALWAYS : WEFT_LOG_WARN, "%s; %s", unknown.finding, unknown.remedy);
}

weft_status weft_settings_check(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, log_unknown_settings);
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
  weft_text_mend(message);
  fprintf(stderr, "weft %s [%d] %s\n", level_names[MAX(level, WEFT_LOG_WARN)], getpid(), message);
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
