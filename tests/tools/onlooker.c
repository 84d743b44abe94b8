#include "tests/tools/onlooker.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/process.h"

enum { NAMING_MS = SANITIZED ? 30000 : 5000 };

static __thread char output[1 << 16];

static void list_processes(const rank *r, bool from_afar, char *text, size_t capacity) {
  size_t used = 0;
  for (int i = 0; i < r->count; i++)
    if (i == r->index || (!from_afar && !*r->board->notes[i]))
      used += snprintf(text + used, capacity - used, " %d", r->board->pids[i]);
}

void take_look(const rank *r, look l) {
  char processes[256];
  list_processes(r, l.from_afar, processes, sizeof processes);
  for (int64_t start = weft_now_ms();; sleep_ms(50)) {
    int outcome = shell(output, sizeof output, "tools/weft status %s%s%s%s", l.options ?: "", processes,
                        l.filter ? " | " : "", l.filter ?: "");
    int64_t passed_ms = weft_now_ms() - start;
    EXPECT_THAT(passed_ms < NAMING_MS, "after %ld ms the status is %d, and the output:\n%s", passed_ms, outcome,
                output);
    if (outcome != l.outcome || (l.words && !strstr(output, l.words))) continue;
    fprintf(stderr, "after %ld ms:\n%s", passed_ms, *output == '{' ? "" : output);
    return;
  }
}

void expect_seen(const char *file, int line, bool wanted, const char *format, ...) {
  char words[512];
  va_list args;
  va_start(args, format);
  vsnprintf(words, sizeof words, format, args);
  va_end(args);
  if (!strstr(output, words) == wanted)
    rank_fail(file, line, "%s \"%s\" in:\n%s", wanted ? "no" : "a stray", words, output);
}

void expect_culprit(const rank *r, int culprit) {
  char host[256] = "";
  int devices;
  gethostname(host, sizeof host - 1);
  OK(weft_device_count(&devices));
  SEES("culprit: rank %d on %s, process %d, GPU %d (", culprit, host, r->board->pids[culprit], culprit % devices);
  for (int other = 0; other < r->count; other++)
    if (other != culprit) DOES_NOT_SEE("culprit: rank %d ", other);
}

void suffer(const rank *r, int signal) {
  *r->board->notes[r->index] = (char)(signal == SIGKILL);
  raise(signal);
}

void await_slow_wait(const rank *r) {
  while (!weft_comm_slow_waits(r->comm, NULL, 0)) sleep_ms(1);
}

void settle_in(rank *r, bool waits) {
  if (waits) await_slow_wait(r);
  meet(r);
}

void abort_together(rank *r) {
  meet(r);
  weft_comm_abort(r->comm);
  OK(weft_stream_synchronize(r->stream));
}
