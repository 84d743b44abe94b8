/* A library that hangs or fails may say nothing of the call, so the command does. */
#include <err.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tools/bench/bench.h"

static char work[512], too_late[sizeof work + 64];

static void name_work(void) {
  if (*work) warnx("that was in %s", work);
}

static void give_up(int signal) {
  (void)signal;
  (void)!write(STDERR_FILENO, too_late, strlen(too_late));
  _exit(1);
}

void begin_work(const bench *b, const char *format, ...) {
  static bool registered;
  if (!registered) registered = !atexit(name_work);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(work, sizeof work, format, arguments);
  va_end(arguments);
  if (!b->options->timeout_s) return;
  snprintf(too_late, sizeof too_late, "weft: %s has taken more than %d s\n", work, b->options->timeout_s);
  signal(SIGALRM, give_up);
  alarm(b->options->timeout_s);
}

void end_work(void) {
  alarm(0);
  *work = 0;
}
