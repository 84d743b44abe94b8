/* `weft tune`: runs the tuner on a launcher's job, and says what it finds. */
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <string.h>
#include <unistd.h>
#include <weft/measure.h>
#include <weft/plan.h>
#include <weft/tune.h>

#include "tools/cli/arguments.h"
#include "tools/cli/commands.h"
#include "tools/cli/job.h"

static const char usage[] =
    "usage: weft run -n RANKS weft tune FILE [COLLECTIVE]... [OPTION]... [SIZE]...\n"
    "Finds the fastest algorithm and grid for each collective (by default all) and size, under any launcher.\n"
    "Rank 0 adds them to the table in FILE, which programs load by WEFT_TUNING=FILE.\n" SWEEP_USAGE
    "  -d, --type TYPE       f16\n"
    "      --window          time buffers in windows instead of plain memory, for all calls\n"
    "      --memory LIST     plain, registered, windows or all: tune for the calls that say they have such memory\n"
    "      --captured        tune for captured calls alone\n"
    "      --eager           tune for eager calls alone\n"
    "      --exhaustive      time also the algorithms and grids that look hopeless\n"
    "      --compare         print the default's time beside the fastest, for each case\n";

enum { WINDOWS = 256, MEMORY, CAPTURED, EAGER, EXHAUSTIVE, COMPARE };

/* The tuner runs once for each pair of these. */
typedef struct passes {
  uint32_t memories; /* 1 << m for each weft_memory_kind */
  bool captured, eager;
} passes;

static const char *hinted_memory_name(int index) { return weft_memory_kind_name(WEFT_MEMORY_PLAIN + index); }

typedef struct watcher {
  bool compare;
  int cases, changed;
  weft_tuned worst; /* where the default is furthest behind */
} watcher;

static double lag_of(const weft_tuned *tuned) { return tuned->untuned.microseconds / tuned->fastest.microseconds; }

static bool is_changed(const weft_tuned *tuned) {
  const weft_trial *a = &tuned->kept, *b = &tuned->untuned;
  return a->algorithm != b->algorithm || a->blocks != b->blocks || a->threads != b->threads;
}

static void print_trial(const weft_trial *t) {
  char text[64];
  snprintf(text, sizeof text, "%s:%d:%d", t->algorithm, t->blocks, t->threads);
  printf("  %-24s%10.2f", text, t->microseconds);
}

static void print_comparison(const weft_tuned *tuned) {
  if (tuned->done == 1)
    printf("# %-13s%10s%7s  %-24s%10s  %-24s%10s%7s\n", "collective", "size", "tried", "default", "us", "fastest", "us",
           "ratio");
  printf("%-15s%10s%7d", weft_collective_name(tuned->collective), weft_size_write(tuned->bytes).text, tuned->tried);
  print_trial(&tuned->untuned);
  print_trial(&tuned->fastest);
  printf("%7.2f\n", lag_of(tuned));
}

/* A terminal has the line rewritten, and a log gets one after each tenth of the cases. */
static void print_progress(const weft_tuned *tuned) {
  bool rewrites = isatty(STDERR_FILENO), last = tuned->done == tuned->total;
  if (!rewrites && tuned->done * 10 / tuned->total == (tuned->done - 1) * 10 / tuned->total) return;
  fprintf(stderr, "%stuned %d of %d: %s, %s%s", rewrites ? "\r\033[K" : "", tuned->done, tuned->total,
          weft_collective_name(tuned->collective), weft_size_write(tuned->bytes).text, rewrites && !last ? "" : "\n");
}

static void watch(void *context, const weft_tuned *tuned) {
  watcher *w = context;
  if (!w->cases++ || lag_of(tuned) > lag_of(&w->worst)) w->worst = *tuned;
  w->changed += is_changed(tuned);
  if (w->compare) print_comparison(tuned);
  else print_progress(tuned);
}

/* Collectives or a size, where the file has been forgotten. */
static bool looks_like_a_later_argument(const char *word) {
  char first[64];
  snprintf(first, sizeof first, "%.*s", (int)strcspn(word, ","), word);
  return find_name(first, collective_name) >= 0 || !strcmp(first, "all") ||
         weft_size_read(word, &(size_t){0}) == WEFT_OK;
}

static void read_tune_arguments(int argc, char **argv, weft_tune_options *options, size_t sizes[MOST_SIZES],
                                passes *asked, watcher *w) {
  static const struct option flags[] = {SWEEP_OPTIONS,
                                        {"type", required_argument, NULL, 'd'},
                                        {"window", no_argument, NULL, WINDOWS},
                                        {"memory", required_argument, NULL, MEMORY},
                                        {"captured", no_argument, NULL, CAPTURED},
                                        {"eager", no_argument, NULL, EAGER},
                                        {"exhaustive", no_argument, NULL, EXHAUSTIVE},
                                        {"compare", no_argument, NULL, COMPARE},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  sweep range = {0};
  for (int flag; (flag = getopt_long(argc, argv, SWEEP_FLAGS "d:h", flags, NULL)) != -1;) {
    if (flag == 'd') options->type = name_argument("type", optarg, type_name);
    else if (flag == WINDOWS) options->windows = true;
    else if (flag == MEMORY)
      asked->memories |= names_argument("memory", optarg, hinted_memory_name) << WEFT_MEMORY_PLAIN;
    else if (flag == CAPTURED) asked->captured = true;
    else if (flag == EAGER) asked->eager = true;
    else if (flag == EXHAUSTIVE) options->exhaustive = true;
    else if (flag == COMPARE) w->compare = true;
    else if (!sweep_argument(&range, flag, optarg)) exit_with_usage(usage, flag == 'h');
  }
  if (options->windows && asked->memories) errx(USAGE_ERROR, "give either --window or --memory");
  if (!asked->memories) asked->memories = 1 << WEFT_MEMORY_UNKNOWN;
  if (!(options->path = argv[optind])) exit_with_usage(usage, false);
  if (looks_like_a_later_argument(options->path))
    errx(USAGE_ERROR, "the first argument is the file to save to; for one of that name, write ./%s", options->path);
  for (char **word = argv + optind + 1; *word; word++) {
    if (!isdigit((unsigned char)**word)) options->collectives |= names_argument("collective", *word, collective_name);
    else if (options->size_count == MOST_SIZES) errx(USAGE_ERROR, "give at most %d sizes", MOST_SIZES);
    else sizes[options->size_count++] = size_argument(*word);
  }
  options->size_count += sweep_sizes(&range, options->size_count, sizes);
}

/* Where nothing can be registered, the other kinds of memory in a list are still tuned. */
static void tune_pass(weft_coll *coll, const weft_tune_options *o, bool alone) {
  if (o->progress && (o->memory || o->captured || o->eager)) {
    printf("# For %scalls", o->captured ? "captured " : o->eager ? "eager " : "");
    if (o->memory) printf(" whose memory is %s", weft_memory_kind_name(o->memory));
    puts(":");
  }
  weft_status status = weft_coll_tune(coll, o);
  if (status != WEFT_UNSUPPORTED || o->memory != WEFT_MEMORY_REGISTERED || alone) check(status);
  else if (o->progress) printf("# Skipped: %s\n", weft_last_error());
}

static void tune_passes(weft_coll *coll, weft_tune_options options, passes asked) {
  FOR_EACH_BIT(memory, asked.memories) {
    options.memory = memory;
    bool alone = asked.memories == 1U << memory;
    options.captured = asked.captured, options.eager = false;
    if (asked.captured || !asked.eager) tune_pass(coll, &options, alone);
    options.captured = false, options.eager = true;
    if (asked.eager) tune_pass(coll, &options, alone);
  }
}

int tune_command(int argc, char **argv) {
  size_t sizes[MOST_SIZES];
  passes asked = {0};
  watcher w = {0};
  weft_tune_options options = {sizeof options, .sizes = sizes, .type = WEFT_F16, .context = &w};
  read_tune_arguments(argc, argv, &options, sizes, &asked, &w);
  setlinebuf(stdout);
  unsetenv("WEFT_TUNING"); /* it plays no part in tuning, and may name the file that is yet to be made */
  weft_comm *comm = join();
  weft_coll *coll;
  check(weft_coll_create(comm, NULL, &coll));
  check(weft_plan_load_setting(coll));
  if (weft_comm_rank(comm) == 0) options.progress = watch;
  tune_passes(coll, options, asked);
  if (options.progress)
    printf(
        "# The table changes %d of %d choices. At worst the default takes %.2f of the fastest's time: %s, %s.\n"
        "# Use it with WEFT_TUNING=%s\n",
        w.changed, w.cases, lag_of(&w.worst), weft_collective_name(w.worst.collective),
        weft_size_write(w.worst.bytes).text, options.path);
  weft_coll_destroy(coll);
  weft_comm_destroy(comm);
  return 0;
}
