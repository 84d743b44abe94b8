/* The tuner's search, and what it saves. The linker puts a made-up machine in place of the clock, so each test knows
 * the right answer. tests/tools runs the tuner on the real one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/measure.h>
#include <weft/registration.h>
#include <weft/window.h>

#include "tests/collectives/tuning_fixture.h"

/* Microseconds for a call. */
typedef double machine_fn(size_t bytes, weft_call_options ran);

static __thread struct machine {
  machine_fn *time;
  double captured;
  weft_stream idle;
  int warp, graphs, cells;
  weft_tuned last;
  uint32_t memories, hints, launches; /* a bit for each that a call has had; the last by whether it was captured */
} machine;

static weft_memory_kind memory_of(weft_comm *comm, const weft_call *call) {
  uint64_t id;
  size_t offset;
  if (!call->in) return WEFT_MEMORY_UNKNOWN;
  if (weft_window_find(comm, call->in, 1, &id, &offset) && weft_window_find(comm, call->out, 1, &id, &offset))
    return WEFT_MEMORY_WINDOWS;
  if (!weft_library_find_registration(comm, call->in, 1, machine.idle, &id, &offset)) return WEFT_MEMORY_PLAIN;
  weft_registration *same;
  bool in_effect;
  OK(weft_registration_create(comm, (void *)call->in, 1, &same));
  OK(weft_registration_status(same, &in_effect));
  weft_registration_destroy(same);
  return in_effect ? WEFT_MEMORY_REGISTERED : WEFT_MEMORY_UNKNOWN;
}

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_coll_call(weft_coll *, const weft_call *, weft_stream, const weft_call_options *);

weft_status __wrap_weft_coll_call(weft_coll *coll, const weft_call *call, weft_stream stream,
                                  const weft_call_options *options) {
  weft_call_options ran = {sizeof ran};
  WEFT_TRY(__real_weft_coll_call(coll, call, stream, options));
  OK(weft_coll_choice(coll, call, options, &ran));
  uint64_t capture;
  OK(weft_stream_capture(stream, &capture));
  if (call->collective != WEFT_BARRIER) {
    machine.memories |= 1 << memory_of(weft_coll_comm(coll), call);
    machine.hints |= 1 << options->memory;
    machine.launches |= 1 << !!capture;
  }
  machine.captured += machine.time(call->count * weft_type_bytes(call->type), ran);
  return WEFT_OK;
}

weft_status __wrap_weft_time_capture(weft_comm *comm, weft_stream stream, weft_status queued,
                                     const weft_timing_options *options, weft_timing *timing) {
  (void)comm, (void)options;
  weft_graph *graph;
  OK(weft_graph_end(stream, &graph));
  weft_graph_destroy(graph);
  *timing = (weft_timing){machine.captured, machine.captured, machine.captured};
  machine.captured = 0;
  machine.graphs++;
  return queued;
}

weft_status __wrap_weft_time_eagerly(weft_comm *comm, weft_stream stream, weft_queue_fn *queue, void *context,
                                     const weft_timing_options *options, weft_timing *timing) {
  (void)comm, (void)options;
  weft_status status = queue(context, stream);
  *timing = (weft_timing){machine.captured, machine.captured, machine.captured};
  machine.captured = 0;
  return status;
}
// NOLINTEND(bugprone-reserved-identifier)

static void note_cell(void *context, const weft_tuned *cell) {
  EXPECT(context == &machine && cell->done == ++machine.cells && cell->done <= cell->total);
  machine.last = *cell;
}

static weft_status tune(const tuned_coll *t, machine_fn *time, weft_tune_options options) {
  machine = (struct machine){time, .idle = t->r->stream, .warp = t->warp};
  options.size = sizeof options;
  options.progress = note_cell;
  options.context = &machine;
  if (!options.collectives) options.collectives = 1 << WEFT_ALLREDUCE;
  return weft_coll_tune(t->coll, &options);
}

#define SIZES(...) .sizes = (size_t[]){__VA_ARGS__}, .size_count = sizeof((size_t[]){__VA_ARGS__}) / sizeof(size_t)

static bool is(weft_call_options ran, const char *algorithm) { return !strcmp(ran.algorithm, algorithm); }

static double flat(size_t bytes, weft_call_options ran) { return (void)bytes, (void)ran, 100; }

static double staged_by_blocks(weft_call_options ran, int best) {
  return 100 + 20.0 * (ran.blocks > best ? 1 - 1.0 * best / ran.blocks : 1 - 1.0 * ran.blocks / best);
}

/* Up to 8 KiB, staged on 2 blocks of 8 warps is best; above, on 1 block of 2. */
static double two_valleys(size_t bytes, weft_call_options ran) {
  if (!is(ran, "staged")) return 300;
  return staged_by_blocks(ran, bytes <= 8192 ? 2 : 1) +
         (ran.threads == (bytes <= 8192 ? 8 : 2) * machine.warp ? 0 : 25);
}

static void find_and_merge(rank *r) {
  tuned_coll t = open_coll(r), later = open_coll(r);
  /* On a crowded GPU a later coll's default grid is smaller. */
  weft_call_options beyond[] = {choice_at(&t, WEFT_ALLREDUCE, 48 << 10), choice_at(&later, WEFT_ALLREDUCE, 48 << 10)};
  OK(tune(&t, two_valleys,
          (weft_tune_options){SIZES(1024, 2048, 8192, 16384, 32768), .path = t.path, .windows = r->argument}));
  EXPECT(machine.cells == 5 && machine.last.total == 5 && machine.last.bytes == 32768);
  EXPECT(machine.last.untuned.microseconds == 300 && machine.last.kept.microseconds == 100);
  OK(weft_tuning_load(later.coll, t.path));
  for (const tuned_coll *each = &t; each; each = each == &t ? &later : NULL) {
    EXPECT(chooses(each, 0, "staged", 0, 8 * t.warp) && chooses(each, (12 << 10) - 1, "staged", 2, 8 * t.warp));
    EXPECT(chooses(each, 12 << 10, "staged", 1, 2 * t.warp) && chooses(each, (48 << 10) - 1, "staged", 1, 2 * t.warp));
    EXPECT(same_choice(beyond[each == &later], choice_at(each, WEFT_ALLREDUCE, 48 << 10)));
  }
  int entries = 0;
  for (const char *at = table_text(&t); (at = strstr(at, "\nallreduce")); at++) entries++;
  EXPECT_THAT(entries == 2, "equal neighbours are not merged:\n%s", table_text(&t));
  close_coll(&later);
  close_coll(&t);
}

Test(tuner, finds_the_best_grid_and_saves_it) {
  RUN(find_and_merge, 2);
  RUN(find_and_merge, 3, /*windows*/ true);
}

static double barely_faster(size_t bytes, weft_call_options ran) { return (void)bytes, is(ran, "staged") ? 98 : 100; }
static double clearly_faster(size_t bytes, weft_call_options ran) { return (void)bytes, is(ran, "staged") ? 95 : 100; }

static void mind_noise(rank *r) {
  tuned_coll t = open_coll(r);
  weft_call_options model = choice_at(&t, WEFT_ALLREDUCE, 1024);
  OK(tune(&t, clearly_faster, (weft_tune_options){SIZES(1024)}));
  EXPECT(chooses(&t, 1024, "staged", 0, 0));
  /* It is still the model that must be beaten, not the table. */
  OK(tune(&t, barely_faster, (weft_tune_options){SIZES(1024)}));
  EXPECT(same_choice(model, choice_at(&t, WEFT_ALLREDUCE, 1024)));
  EXPECT(machine.last.fastest.microseconds == 98 && machine.last.kept.microseconds == 100);
  close_coll(&t);
}

Test(tuner, keeps_the_default_unless_another_is_clearly_faster) { RUN(mind_noise, 2); }

static double nearly_equal(size_t bytes, weft_call_options ran) {
  bool good_grid = ran.threads == 5 * machine.warp;
  return (void)bytes, is(ran, "staged") && good_grid ? 80 : is(ran, "bulk") && good_grid ? 81 : 100;
}

static void break_ties(rank *r) {
  tuned_coll t = open_coll(r);
  OK(tune(&t, nearly_equal, (weft_tune_options){SIZES(1024)}));
  EXPECT(chooses(&t, 1024, "bulk", 0, 5 * t.warp) && machine.last.fastest.microseconds == 80);
  close_coll(&t);
}

Test(tuner, gives_a_tie_to_the_algorithm_listed_first) { RUN(break_ties, 2); }

static double needle(size_t bytes, weft_call_options ran) {
  if (!is(ran, "staged")) return (void)bytes, 100;
  return ran.blocks == 2 && ran.threads == 5 * machine.warp ? 10 : 1000;
}

static void prune(rank *r) {
  tuned_coll t = open_coll(r);
  OK(tune(&t, needle, (weft_tune_options){SIZES(1024)}));
  int quickly = machine.last.tried;
  EXPECT(!chooses(&t, 1024, "staged", 0, 0));
  OK(tune(&t, needle, (weft_tune_options){SIZES(1024), .exhaustive = true}));
  EXPECT(chooses(&t, 1024, "staged", 2, 5 * t.warp) && machine.last.tried > quickly);
  close_coll(&t);
}

Test(tuner, drops_what_is_hopeless_unless_told_not_to) { RUN(prune, 2); }

static double mine_wins(size_t bytes, weft_call_options ran) { return (void)bytes, is(ran, "Mine") ? 50 : 100; }

static void tune_mine(rank *r) {
  tuned_coll t = open_coll(r), later = open_coll(r);
  register_mine(&t);
  OK(tune(&t, mine_wins, (weft_tune_options){SIZES(1024), .type = WEFT_F64}));
  EXPECT(!chooses(&t, 1024, "Mine", 0, 0));
  OK(tune(&t, mine_wins, (weft_tune_options){SIZES(1024), .path = t.path}));
  EXPECT(chooses(&t, 1024, "Mine", 0, 0) && strstr(table_text(&t), " user:Mine "));
  OK(weft_tuning_load(later.coll, t.path));
  register_mine(&later);
  EXPECT(chooses(&later, 1024, "Mine", 0, 0));
  close_coll(&later);
  close_coll(&t);
}

Test(tuner, tunes_the_algorithms_of_users) { RUN(tune_mine, 2); }

static void keep_the_rest(rank *r) {
  tuned_coll t = open_coll(r);
  const char *before = "# ours\r\nWEFT tuning 1\r\n", *other_collective = "  allgather 0 max staged 3 - # by hand\n";
  const char *after =
      "\n# the old machine\ntopology architecture=sm_70 ranks=2 domains=1 link=peer ranks_per_device=1\n"
      "allreduce 0 max bulk 9 -";
  write_table(&t, "%s%s\nallreduce 0 max two_shot 2 - # wide\n%s%s", before, t.topology, other_collective, after);
  char link[300], wanted[1024];
  snprintf(link, sizeof link, "%s/link", t.folder);
  if (r->index == 0) EXPECT(!chmod(t.path, 0640) && !symlink("table", link));
  OK(weft_tuning_load(t.coll, t.path));
  uint32_t collectives = 1 << WEFT_ALLREDUCE | 1 << WEFT_BARRIER;
  OK(tune(&t, flat, (weft_tune_options){.collectives = collectives, SIZES(4096, 8192), .path = link}));
  snprintf(wanted, sizeof wanted,
           "%s%s\n# wide\n"
           "allreduce           0     3K  two_shot              2       -\n"
           "allreduce          3K    12K  -                     -       -\n"
           "allreduce         12K    max  two_shot              2       -\n%s"
           "barrier             0    max  -                     -       -\n%s\n",
           before, t.topology, other_collective, after);
  EXPECT_THAT(!strcmp(table_text(&t), wanted), "the table is\n%s", table_text(&t));
  EXPECT(chooses(&t, 3071, "two_shot", 2, 0) && !chooses(&t, 3072, "two_shot", 2, 0) &&
         chooses(&t, 12288, "two_shot", 2, 0));
  EXPECT(choice_at(&t, WEFT_ALLGATHER, 64).blocks == 3);
  struct stat file;
  if (r->index == 0) EXPECT(!stat(t.path, &file) && (file.st_mode & 0777) == 0640 && !unlink(link));

  write_table(&t, "%s%s", before, after);
  OK(tune(&t, flat, (weft_tune_options){SIZES(1024), .path = t.path}));
  snprintf(wanted, sizeof wanted, "%s%s\n\n%s\n", before, after, t.topology);
  EXPECT_THAT(!strncmp(table_text(&t), wanted, strlen(wanted)), "the table is\n%s", table_text(&t));
  OK(weft_tuning_load(t.coll, t.path));
  close_coll(&t);
}

Test(tuner, replaces_only_the_sizes_that_it_tuned) { RUN(keep_the_rest, 2); }

/* Each round favours its own block size, so every size must end up with that of the last round to reach it. */
static __thread int favoured_warps;

static double favour(size_t bytes, weft_call_options ran) {
  return (void)bytes, !is(ran, "staged") ? 130 : ran.threads == favoured_warps * machine.warp ? 100 : 120;
}

static void tune_over_and_over(rank *r) {
  enum { POWERS = 8, FIRST = 2048 };
  tuned_coll t = open_coll(r), later = open_coll(r);
  int wanted[POWERS] = {0};
  uint64_t state = r->argument;
  for (int round = 0; round < 12; round++) {
    int first = (int)draw(&state, POWERS), count = 1 + (int)draw(&state, MIN(3, POWERS - first));
    size_t sizes[] = {(size_t)FIRST << first, (size_t)FIRST << (first + 1), (size_t)FIRST << (first + 2)};
    favoured_warps = (int[]){5, 9, 12}[draw(&state, 3)]; /* sizes that the model never picks */
    OK(tune(&t, favour, (weft_tune_options){.sizes = sizes, .size_count = count, .path = t.path}));
    OK(weft_tuning_load(later.coll, t.path));
    for (int i = first; i < first + count; i++) wanted[i] = favoured_warps * t.warp;
    for (int i = 0; i < 2 * POWERS; i++) {
      size_t middle = (size_t)FIRST << i / 2, edge = i % 2 ? middle / 2 * 3 - 1 : middle / 4 * 3;
      EXPECT(same_choice(choice_at(&t, WEFT_ALLREDUCE, edge), choice_at(&later, WEFT_ALLREDUCE, edge)));
      EXPECT_THAT(chooses(&later, edge, "staged", 0, wanted[i / 2]) == !!wanted[i / 2], "round %d, %zu bytes:\n%s",
                  round, edge, table_text(&t));
    }
  }
  close_coll(&later);
  close_coll(&t);
}

Test(tuner, leaves_the_file_and_the_coll_with_the_latest_choice_for_each_size) {
  RUN(tune_over_and_over, 2, /*seed*/ 7);
}

static void expect_timed(const tuned_coll *t, weft_tune_options options, weft_memory_kind memory) {
  options.sizes = (size_t[]){1024}, options.size_count = 1;
  OK(tune(t, flat, options));
  EXPECT_THAT(machine.memories == 1U << memory, "%#x are the kinds of memory, not %s alone", machine.memories,
              weft_memory_kind_name(memory));
  EXPECT(machine.hints == 1U << options.memory && machine.launches == 1U << !options.eager);
}

static void time_each_memory(rank *r) {
  tuned_coll t = open_coll(r);
  bool graphs_register = r->argument;
  expect_timed(&t, (weft_tune_options){0}, WEFT_MEMORY_PLAIN);
  expect_timed(&t, (weft_tune_options){.windows = true}, WEFT_MEMORY_WINDOWS);
  expect_timed(&t, (weft_tune_options){.eager = true}, WEFT_MEMORY_PLAIN);
  expect_timed(&t, (weft_tune_options){.captured = true}, graphs_register ? WEFT_MEMORY_REGISTERED : WEFT_MEMORY_PLAIN);
  for (weft_memory_kind memory = WEFT_MEMORY_PLAIN; weft_memory_kind_name(memory); memory++)
    expect_timed(&t, (weft_tune_options){.memory = memory, .captured = graphs_register}, memory);
  close_coll(&t);
}

Test(tuner, times_the_memory_and_the_calls_that_it_is_asked_to) {
  RUN(time_each_memory, 2, true);
  RUN(time_each_memory, 2, false, .settings = {"WEFT_GRAPH_REGISTER=0"});
}

static void tune_alone(rank *r) {
  tuned_coll t = open_coll(r);
  expect_timed(&t, (weft_tune_options){.captured = true}, WEFT_MEMORY_PLAIN);
  FAILS(tune(&t, flat, (weft_tune_options){SIZES(8), .memory = WEFT_MEMORY_REGISTERED}), WEFT_UNSUPPORTED,
        "cannot tune for registered memory");
  close_coll(&t);
}

Test(tuner, takes_no_plain_memory_for_registered) { RUN(tune_alone, 1); }

static void tune_with_conditions(rank *r) {
  tuned_coll t = open_coll(r), later = open_coll(r);
  const char *format = "\xef\xbb\xbf# 1\r\n WEFT tuning %s # 1\r\n%s\nallreduce 0 max two_shot 2 - # wide\n%s# end\n";
  char wanted[1024], entries[512];
  write_table(&t, format, "01", t.topology, "");
  OK(weft_tuning_load(t.coll, t.path));
  favoured_warps = 5;
  OK(tune(&t, favour, (weft_tune_options){SIZES(4096, 8192), .path = t.path, .memory = WEFT_MEMORY_WINDOWS}));
  favoured_warps = 9;
  OK(tune(&t, favour, (weft_tune_options){SIZES(8192), .path = t.path, .memory = WEFT_MEMORY_WINDOWS}));
  OK(tune(&t, flat, (weft_tune_options){SIZES(4096), .path = t.path, .memory = WEFT_MEMORY_PLAIN, .eager = true}));
  snprintf(entries, sizeof entries,
           "allreduce          3K     6K  staged                - %7d  windows\n"
           "allreduce          6K    12K  staged                - %7d  windows\n"
           "allreduce          3K     6K  -                     -       -  plain  eager\n",
           5 * t.warp, 9 * t.warp);
  snprintf(wanted, sizeof wanted, format, "2", t.topology, entries);
  EXPECT_THAT(!strcmp(table_text(&t), wanted), "the table is\n%s", table_text(&t));

  favoured_warps = 12;
  OK(tune(&t, favour, (weft_tune_options){SIZES(8192), .path = t.path}));
  OK(weft_tuning_load(later.coll, t.path));
  for (const tuned_coll *each = &t; each; each = each == &t ? &later : NULL) {
    EXPECT(choice_for(each, 4096, WEFT_MEMORY_WINDOWS, true).threads == 5 * t.warp);
    EXPECT(choice_for(each, 8192, WEFT_MEMORY_WINDOWS, false).threads == 9 * t.warp);
    EXPECT(chooses(each, 4096, "two_shot", 2, 0) && chooses(each, 8192, "staged", 0, 12 * t.warp));
    EXPECT(is(choice_for(each, 4096, WEFT_MEMORY_PLAIN, true), "two_shot"));
    EXPECT(!is(choice_for(each, 4096, WEFT_MEMORY_PLAIN, false), "two_shot"));
  }

  write_table(&t, "weft tuning 2");
  OK(tune(&t, flat, (weft_tune_options){SIZES(8), .path = t.path, .windows = true}));
  EXPECT(!strncmp(table_text(&t), "weft tuning 1\n", 14) && !strstr(table_text(&t), "windows"));
  close_coll(&later);
  close_coll(&t);
}

Test(tuner, replaces_only_entries_with_the_same_conditions) { RUN(tune_with_conditions, 2); }

static void refuse(const tuned_coll *t, weft_tune_options options, weft_status status, const char *words) {
  FAILS(tune(t, flat, options), status, words);
  EXPECT(machine.graphs == 0);
}

static void refuse_early(rank *r) {
  tuned_coll t = open_coll(r);
  char missing[300];
  snprintf(missing, sizeof missing, "%s/missing/table", t.folder);
  write_table(&t, "Dear diary\n");
  refuse(&t, (weft_tune_options){SIZES(8), .path = t.path}, WEFT_INVALID, "line 1: this is no tuning table");
  EXPECT(!strcmp(table_text(&t), "Dear diary\n"));
  write_table(&t, "weft tuning 1\n%s\nallgather 0 max bulkk - -\n", t.topology);
  refuse(&t, (weft_tune_options){SIZES(8), .path = t.path}, WEFT_INVALID, "line 3: weft has no algorithm");
  refuse(&t, (weft_tune_options){SIZES(8), .path = t.folder}, WEFT_INVALID, "no ordinary file");
  refuse(&t, (weft_tune_options){SIZES(8), .path = missing}, WEFT_SYSTEM, "No such file");
  refuse(&t, (weft_tune_options){SIZES(8), .path = ""}, WEFT_INVALID, "path is empty");
  refuse(&t, (weft_tune_options){SIZES(8, 8)}, WEFT_INVALID, "that ascend");
  refuse(&t, (weft_tune_options){.size_count = 2}, WEFT_INVALID, "both sizes and size_count");
  refuse(&t, (weft_tune_options){.collectives = 1 << WEFT_COLLECTIVES}, WEFT_INVALID, "collectives is");
  refuse(&t, (weft_tune_options){.type = 99}, WEFT_INVALID, "not a weft_type");
  refuse(&t, (weft_tune_options){.memory = 4}, WEFT_INVALID, "not a weft_memory_kind");
  refuse(&t, (weft_tune_options){.windows = true, .memory = WEFT_MEMORY_PLAIN}, WEFT_INVALID, "windows for plain");
  refuse(&t, (weft_tune_options){.captured = true, .eager = true}, WEFT_INVALID, "tune twice");
  refuse(&t, (weft_tune_options){SIZES(8), .memory = r->index}, WEFT_MISMATCH, "ask to tune different things");
  refuse(&t, (weft_tune_options){SIZES(8), .eager = r->index}, WEFT_MISMATCH, "ask to tune different things");
  refuse(&t, (weft_tune_options){SIZES(8 + r->index)}, WEFT_MISMATCH, "ask to tune different things");
  write_table(&t, "%s", ""); /* as mktemp leaves it */
  OK(tune(&t, flat, (weft_tune_options){SIZES(8), .path = t.path}));
  OK(weft_tuning_load(t.coll, t.path));
  close_coll(&t);
}

Test(tuner, refuses_before_it_times_anything) { RUN(refuse_early, 2); }
