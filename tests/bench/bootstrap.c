/* What the bootstrap alone costs a rank: sockets, memory and time. Run it as `weft run -n RANKS bootstrap`. */
#include <err.h>
#include <glob.h>
#include <malloc.h>
#include <string.h>
#include <sys/stat.h>
#include <weft/weft.h>

#include "examples/check.h"
#include "runtime/base/process.h"

enum { SOCKETS, HEAP, RESIDENT, JOIN, BARRIER, FIGURES };
enum { BARRIERS = 20 };

static const char *const labels[FIGURES] = {"sockets", "heap, KiB", "resident, KiB", "joining, ms", "a barrier, ms"};

static int sockets(void) {
  glob_t open;
  if (glob("/proc/self/fd/*", 0, NULL, &open)) errx(1, "cannot list the open files");
  int count = 0;
  struct stat file;
  for (size_t i = 0; i < open.gl_pathc; i++) count += !stat(open.gl_pathv[i], &file) && S_ISSOCK(file.st_mode);
  globfree(&open);
  return count;
}

/* What belongs to this process alone, which leaves out the program's code. */
static double resident_kib(void) {
  char text[4096] = "";
  FILE *file = fopen("/proc/self/smaps_rollup", "r");
  const char *line = file && fread(text, 1, sizeof text - 1, file) ? strstr(text, "Anonymous:") : NULL;
  if (!line) errx(1, "cannot read /proc/self/smaps_rollup");
  fclose(file);
  return strtod(line + strlen("Anonymous:"), NULL);
}

static void add_usage(double *figures, int sign) {
  figures[SOCKETS] += sign * sockets();
  figures[RESIDENT] += sign * resident_kib();
  struct mallinfo2 heap = mallinfo2();
  figures[HEAP] += sign * (double)(heap.uordblks + heap.hblkhd) / 1024;
}

static void report(weft_bootstrap *bootstrap, const double *figures) {
  int ranks = weft_bootstrap_ranks(bootstrap);
  bool speaks = weft_bootstrap_rank(bootstrap) == 0;
  double all[ranks];
  if (speaks) printf("%5s  %-14s%10s%10s\n", "ranks", "for each", "median", "most");
  for (int i = 0; i < FIGURES; i++) {
    check(weft_bootstrap_allgather(bootstrap, &figures[i], all, sizeof *all));
    weft_sort(all, ranks);
    if (speaks)
      printf("%5d  %-14s%10.*f%10.*f\n", ranks, labels[i], i < JOIN ? 0 : 2, all[ranks / 2], i < JOIN ? 0 : 2,
             all[ranks - 1]);
  }
}

int main(void) {
  double figures[FIGURES] = {0};
  weft_bootstrap *first, *second;
  add_usage(figures, -1);
  check(weft_bootstrap_create(NULL, &first));
  int64_t start = weft_now_ns();
  for (int i = 0; i < BARRIERS; i++) check(weft_bootstrap_barrier(first));
  figures[BARRIER] = (double)(weft_now_ns() - start) / 1e6 / BARRIERS;
  add_usage(figures, 1);

  /* Joining is timed on a second one, since the first also waited for the launcher to start every process. */
  check(weft_bootstrap_barrier(first));
  start = weft_now_ns();
  check(weft_bootstrap_create(NULL, &second));
  figures[JOIN] = (double)(weft_now_ns() - start) / 1e6;
  report(first, figures);
  weft_bootstrap_destroy(second);
  weft_bootstrap_destroy(first);
  return 0;
}
