/* Tuning tables: what they choose, and what is refused. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/measure.h>

#include "tests/collectives/tuning_fixture.h"

#define HEADING "weft tuning 1\n"
#define ELSEWHERE "topology architecture=sm_70 ranks=2 domains=1 link=peer ranks_per_device=1\n"

static void choose_by_ranges(rank *r) {
  tuned_coll t = open_coll(r);
  static const size_t untouched[] = {0, 99, 3000, 4095, 8192};
  weft_call_options model[5], gather = choice_at(&t, WEFT_GATHER, 2048), smaller = choice_at(&t, WEFT_ALLGATHER, 2046);
  for (int i = 0; i < 5; i++) model[i] = choice_at(&t, WEFT_ALLREDUCE, untouched[i]);
  write_table(&t,
              HEADING ELSEWHERE
              "allreduce 0 max two_shot 7 -\n%s\n"
              "allreduce 1M max one_shot 3 %d\nallreduce 100 2K staged 2 %d\nallreduce 2K 3000 two_shot - -\n"
              "allreduce 4K 8K staged 5 -\nallreduce 8K 1M - - -\nallgather 2K 4K staged 3 -\n",
              t.topology, 2 * t.warp, 3 * t.warp);
  OK(weft_tuning_load(t.coll, t.path));
  EXPECT(chooses(&t, 100, "staged", 2, 3 * t.warp) && chooses(&t, 2047, "staged", 2, 3 * t.warp));
  EXPECT(chooses(&t, 2048, "two_shot", 0, 0) && chooses(&t, 2999, "two_shot", 0, 0));
  EXPECT(chooses(&t, 4096, "staged", 5, 0) && chooses(&t, 8191, "staged", 5, 0));
  EXPECT(chooses(&t, 1 << 20, "one_shot", 3, 2 * t.warp) && chooses(&t, (size_t)1 << 40, "one_shot", 3, 2 * t.warp));
  for (int i = 0; i < 5; i++) EXPECT(same_choice(model[i], choice_at(&t, WEFT_ALLREDUCE, untouched[i])));
  /* The size is that of the larger buffer. */
  EXPECT(choice_at(&t, WEFT_ALLGATHER, 2048).blocks == 3 && same_choice(smaller, choice_at(&t, WEFT_ALLGATHER, 2046)));
  EXPECT(same_choice(gather, choice_at(&t, WEFT_GATHER, 2048)));
  OK(weft_tuning_load(t.coll, NULL));
  EXPECT(!chooses(&t, 100, "staged", 0, 0));
  close_coll(&t);
}

Test(tables, choose_by_collective_and_size) { RUN(choose_by_ranges, 2); }

/* Each entry has a number of blocks of its own. */
static void choose_by_conditions(rank *r) {
  tuned_coll t = open_coll(r);
  weft_call_options model = choice_for(&t, 5000, WEFT_MEMORY_WINDOWS, true);
  write_table(
      &t,
      "weft tuning 2\n%s\n"
      "allreduce 1K 2K staged 1 - Eager plain\nallreduce 0 max staged 2 -\nallreduce 1K 4K staged 3 - captured\n"
      "allreduce 0 2K staged 4 - plain\nallreduce 0 4K staged 5 - registered captured # both\n"
      "allreduce 4K 8K - - - windows\nallgather 0 max staged 6 - registered eager\n",
      t.topology);
  OK(weft_tuning_load(t.coll, t.path));
  static const struct {
    size_t size;
    int blocks[4][2]; /* by kind of memory: eager, and captured */
  } wanted[] = {{1023, {{2, 2}, {4, 4}, {2, 5}, {2, 2}}},
                {1024, {{2, 3}, {1, 4}, {2, 5}, {2, 3}}},
                {2048, {{2, 3}, {2, 3}, {2, 5}, {2, 3}}},
                {8192, {{2, 2}, {2, 2}, {2, 2}, {2, 2}}}};
  for (int i = 0; i < 4 * 4 * 2; i++) {
    int row = i / 8, memory = i / 2 % 4, captured = i % 2;
    int blocks = choice_for(&t, wanted[row].size, memory, captured).blocks;
    EXPECT_THAT(blocks == wanted[row].blocks[memory][captured], "%zu bytes, %s, captured %d: %d blocks",
                wanted[row].size, weft_memory_kind_name(memory), captured, blocks);
  }
  EXPECT(same_choice(model, choice_for(&t, 5000, WEFT_MEMORY_WINDOWS, true)));

  write_table(&t, HEADING "%s\nallreduce 0 max staged 3 -\n", t.topology);
  OK(weft_tuning_load(t.coll, t.path));
  for (int i = 0; i < 4 * 2; i++) EXPECT(choice_for(&t, 1024, i / 2, i % 2).blocks == 3);
  close_coll(&t);
}

Test(tables, prefer_the_most_specific_entry) { RUN(choose_by_conditions, 2); }

/* Rank 0 replays a graph, and the other calls eagerly. */
static weft_status call_both_ways(const tuned_coll *t, void *buffer) {
  const rank *r = t->r;
  weft_graph *graph = NULL;
  if (r->index == 0) OK(weft_graph_begin(r->stream));
  weft_allreduce(t->coll, buffer, buffer, 8, WEFT_F32, WEFT_SUM, r->stream, NULL);
  if (r->index == 0) OK(weft_graph_end(r->stream, &graph));
  if (r->index == 0) OK(weft_graph_launch(graph, r->stream));
  OK(weft_stream_synchronize(r->stream));
  weft_graph_destroy(graph);
  return weft_comm_status(r->comm);
}

static void differ_in_capture(rank *r) {
  tuned_coll t = open_coll(r);
  void *buffer;
  OK(weft_alloc(32, &buffer));
  OK(weft_memset(buffer, 0, 32, r->stream));
  for (size_t size = 1; size < 1 << 30; size += size / 2 + 1)
    for (weft_memory_kind memory = 0; weft_memory_kind_name(memory); memory++)
      EXPECT(same_choice(choice_for(&t, size, memory, false), choice_for(&t, size, memory, true)));
  OK(call_both_ways(&t, buffer));
  write_table(&t, "weft tuning 2\n%s\nallreduce 0 max staged - - captured\n", t.topology);
  OK(weft_tuning_load(t.coll, t.path));
  FAILS(call_both_ways(&t, buffer), WEFT_MISMATCH, "staged");
  close_coll(&t);
  weft_free(buffer);
}

Test(tables, make_ranks_agree_on_capturing_though_the_default_does_not) { RUN(differ_in_capture, 2); }

static void pick_two_shot_for_200(void *context, const weft_query *query, weft_call_options *choice) {
  (void)context;
  if (query->bytes == 200) choice->algorithm = "two_shot";
}

static void yield_to_the_user(rank *r) {
  tuned_coll t = open_coll(r);
  write_table(&t, HEADING "%s\nallreduce 0 max staged 2 %d\n", t.topology, 3 * t.warp);
  OK(weft_tuning_load(t.coll, t.path));
  weft_coll_select(t.coll, pick_two_shot_for_200, NULL);
  EXPECT(chooses(&t, 200, "two_shot", 0, 0) && chooses(&t, 201, "staged", 2, 3 * t.warp));
  weft_call call = {WEFT_ALLREDUCE, .count = 8};
  weft_call_options named = {sizeof named, "one_shot"}, wider = {sizeof wider, .blocks = 3}, got = {sizeof got};
  OK(weft_coll_choice(t.coll, &call, &named, &got));
  EXPECT(!strcmp(got.algorithm, "one_shot") && got.threads != 3 * t.warp); /* nor is the grid the table's */
  OK(weft_coll_choice(t.coll, &call, &wider, &got));
  EXPECT(!strcmp(got.algorithm, "staged") && got.blocks == 3);
  close_coll(&t);
}

Test(tables, yield_to_options_and_a_selector) { RUN(yield_to_the_user, 2); }

static void fall_back(rank *r) {
  tuned_coll t = open_coll(r);
  weft_call_options small = choice_at(&t, WEFT_ALLREDUCE, 64), large = choice_at(&t, WEFT_ALLREDUCE, 4096);
  weft_call doubles = {WEFT_ALLREDUCE, .count = 8, .type = WEFT_F64};
  weft_call_options for_doubles = {sizeof for_doubles}, got = {sizeof got};
  OK(weft_coll_choice(t.coll, &doubles, NULL, &for_doubles));
  write_table(&t, HEADING "%s\nallreduce 0 1K user:mine 2 -\nallreduce 1K max staged 1024 -\n", t.topology);
  OK(weft_tuning_load(t.coll, t.path));
  EXPECT(same_choice(small, choice_at(&t, WEFT_ALLREDUCE, 64)));   /* not registered yet */
  EXPECT(same_choice(large, choice_at(&t, WEFT_ALLREDUCE, 4096))); /* too many blocks for this coll */
  register_mine(&t);
  EXPECT(chooses(&t, 64, "Mine", 2, 0));
  OK(weft_coll_choice(t.coll, &doubles, NULL, &got));
  EXPECT(same_choice(got, for_doubles));
  write_table(&t, HEADING "%s\nallreduce 0 1K mine 2 -\n", t.topology);
  FAILS(weft_tuning_load(t.coll, t.path), WEFT_INVALID, "write user:mine");
  close_coll(&t);
}

Test(tables, leave_to_the_model_what_an_entry_cannot_serve) { RUN(fall_back, 2); }

static void load_edited(rank *r) {
  tuned_coll t = open_coll(r);
  static const char *const around_topology[][2] = {
      {"weft tuning 1\r\n\r\n", "\r\nallreduce 1K 2K staged 2 -\r\n"},
      {"weft tuning 1\r", "\rallreduce 1K 2K staged 2 -\r"},
      {"\xef\xbb\xbf# mine\n\n WEFT Tuning 1 \n", "\nAllReduce 1k 2KiB STAGED 2 -"},
      {"weft\ttuning\t1#\n\t", "  # node 3\n \t \n\tallreduce\t1024\t 2kb\tstaged\t2\t-\t# caf\xc3\xa9 \n\n#"},
  };
  for (size_t i = 0; i < sizeof around_topology / sizeof *around_topology; i++) {
    OK(weft_tuning_load(t.coll, NULL));
    write_table(&t, "%s%s%s", around_topology[i][0], t.topology, around_topology[i][1]);
    OK(weft_tuning_load(t.coll, t.path));
    EXPECT_THAT(
        chooses(&t, 1024, "staged", 2, 0) && chooses(&t, 2047, "staged", 2, 0) && !chooses(&t, 2048, "staged", 0, 0),
        "edit %zu is misread", i);
  }
  close_coll(&t);
}

Test(tables, load_after_editing_by_hand) { RUN(load_edited, 2); }

static void refuse_broken(rank *r) {
  tuned_coll t = open_coll(r);
  write_table(&t, HEADING "%s\nallreduce 0 max staged 2 -\n", t.topology);
  OK(weft_tuning_load(t.coll, t.path));
  static const char *const fifth_lines[][2] = {
      {"allredux 2K 4K bulk 1 -", "line 5: a line starts with"},
      {"allreduce 2K 4K bulk 1", "line 5: an entry has six fields"},
      {"allreduce 2K 4K bulk 1 - - - - - - - - - -", "line 5: an entry has six fields"},
      {"allreduce 2K 4K bulk 1 - plain", "line 5: version 1 has no conditions"},
      {"allreduce 2K 4K bulk 1 - unknown", "line 5: \"unknown\" is no condition"},
      {"allreduce 2K 4K bulk 1 - plain windows", "line 5: an entry names at most one kind"},
      {"allreduce 2K 4K bulk 1 - eager captured", "line 5: an entry is for captured or for eager"},
      {"allreduce 1.5K 4K bulk 1 -", "line 5: \"1.5k\" is not a size"},
      {"allreduce 2K 99999999999999999999 bulk 1 -", "line 5: \"99999999999999999999\" is more than"},
      {"allreduce 4K 4K bulk 1 -", "line 5: no size is"},
      {"allreduce 1023 4K bulk 1 -", "line 5: these sizes overlap those of line 4"},
      {"allreduce 2K 4K ring 1 -", "line 5: weft has no algorithm \"ring\" for allreduce"},
      {"allgather 2K 4K two_shot 1 -", "line 5: weft has no algorithm \"two_shot\" for allgather"},
      {"allreduce 2K 4K user: 1 -", "line 5: the algorithm is \"\""},
      {"allreduce 2K 4K user:a_name_of_more_than_thirty_one_letters 1 -", "line 5: the algorithm is"},
      {"allreduce 2K 4K bulk 0 -", "line 5: blocks is \"0\""},
      {"allreduce 2K 4K bulk 1025 -", "line 5: blocks is \"1025\""},
      {"allreduce 2K 4K bulk 1 -64", "line 5: threads is \"-64\""},
      {"allreduce 2K 4K bulk 1 129", "line 5: threads is 129"},
      {"allreduce 2K 4K bulk 1 1024", "line 5: threads is 1024"},
      {"allreduce 2K 4K - 1 -", "line 5: a grid needs its algorithm"},
      {"topology architecture=cpu ranks=2", "line 5: a topology needs"},
      {"topology architecture=cpu ranks=2 ranks=2 domains=1 link=peer", "line 5: a topology needs"},
      {"topology link=wire", "line 5: link is \"wire\""},
      {"topology nodes=2", "line 5: a topology has no \"nodes\""},
      {ELSEWHERE ELSEWHERE, "line 6: line 5 has this topology already"},
      {ELSEWHERE "reduce 0 1 ring - -", "line 6: weft has no algorithm"},
  };
  for (size_t i = 0; i < sizeof fifth_lines / sizeof *fifth_lines; i++) {
    write_table(&t, HEADING "\r\n%s\r\nallreduce 0 1K one_shot - -\n%s", t.topology, fifth_lines[i][0]);
    FAILS(weft_tuning_load(t.coll, t.path), WEFT_INVALID, fifth_lines[i][1]);
  }
  static const char *const files[][2] = {{"", "is empty"},
                                         {"# nothing\n", "line 1: this is no tuning table"},
                                         {"\n{\"allreduce\": 1}", "line 2: this is no tuning table"},
                                         {HEADING "allreduce 0 1K bulk - -", "line 2: this entry has no topology"}};
  for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
    write_table(&t, "%s", files[i][0]);
    FAILS(weft_tuning_load(t.coll, t.path), WEFT_INVALID, files[i][1]);
  }
  write_table(&t, HEADING "%c", 0);
  FAILS(weft_tuning_load(t.coll, t.path), WEFT_INVALID, "zero bytes");
  write_table(&t, "weft tuning 2\n%s\nreduce 0 2 - - - plain eager\nreduce 1 3 - - - eager plain", t.topology);
  FAILS(weft_tuning_load(t.coll, t.path), WEFT_INVALID, "line 4: these sizes overlap those of line 3");
  write_table(&t, "#\nweft tuning 3\nsomething new");
  FAILS(weft_tuning_load(t.coll, t.path), WEFT_UNSUPPORTED, "line 2: the table is of version 3");
  FAILS(weft_tuning_load(t.coll, t.folder), WEFT_SYSTEM, "Is a directory");
  EXPECT(chooses(&t, 8, "staged", 2, 0));
  close_coll(&t);
}

Test(tables, are_refused_with_the_line_when_broken) { RUN(refuse_broken, 2); }

static void differ(rank *r) {
  tuned_coll t = open_coll(r), other = open_coll(r);
  const char *mine = r->index == 2 ? other.path : t.path;
  write_table(&t, HEADING "%s\nallreduce 0 1K staged 2 -\nreduce 0 1K - - -\n", t.topology);
  FAILS(weft_tuning_load(t.coll, mine), WEFT_SYSTEM, "rank 2: cannot read the tuning table");
  FAILS(weft_tuning_load(t.coll, r->index == 1 ? NULL : t.path), WEFT_MISMATCH, "ranks 0 and 1 have different");
  write_table(&other, HEADING "%s\nallreduce 0 1K staged 3 -\nreduce 0 1K - - -\n", t.topology);
  FAILS(weft_tuning_load(t.coll, mine), WEFT_MISMATCH, "ranks 0 and 2 have different");
  write_table(&other, "weft tuning 2\n%s\nallreduce 0 1K staged 2 - eager\nreduce 0 1K - - -\n", t.topology);
  FAILS(weft_tuning_load(t.coll, mine), WEFT_MISMATCH, "ranks 0 and 2 have different");
  EXPECT(!chooses(&t, 8, "staged", 0, 0));
  write_table(&other, HEADING "# the same\n%s\nREDUCE 0 1024 - - -\r\nallreduce 0 1K staged 2 -", t.topology);
  OK(weft_tuning_load(t.coll, mine));
  EXPECT(chooses(&t, 8, "staged", 2, 0));
  close_coll(&t);
  close_coll(&other);
}

Test(tables, must_mean_the_same_on_every_rank) { RUN(differ, 3); }

static void load_at_creation(rank *r) {
  tuned_coll t = open_coll(r);
  write_table(&t, HEADING "%s\nallreduce 0 1K staged 2 -\n", t.topology);
  weft_coll *refused = NULL;
  if (r->index == 0) setenv("WEFT_TUNING", t.path, 1);
  FAILS(weft_coll_create(r->comm, NULL, &refused), WEFT_MISMATCH, "different tuning tables");
  setenv("WEFT_TUNING", t.path, 1);
  tuned_coll later = open_coll(r);
  EXPECT(!refused && chooses(&later, 8, "staged", 2, 0) && !chooses(&t, 8, "staged", 0, 0));
  close_coll(&later);
  close_coll(&t);
}

Test(tables, are_loaded_by_the_setting) { RUN(load_at_creation, 2, .processes = true); }

typedef struct pauses {
  int calls, milliseconds;
} pauses;

static weft_status pause_or_fail(void *context, weft_stream stream) {
  pauses *p = context;
  if (p->milliseconds < 0) return WEFT_ERROR(WEFT_INVALID, "no such pause");
  return (void)stream, p->calls++, sleep_ms(p->milliseconds), WEFT_OK;
}

static void time_the_host(rank *r) {
  weft_timing_options options = {sizeof options, .timings = 2, .replays = 3};
  weft_timing timing;
  FAILS(weft_time_eagerly(r->comm, r->stream, pause_or_fail, &(pauses){0, -r->index}, &options, &timing), WEFT_INVALID,
        "no such pause");
  pauses p = {0, 2 * r->index};
  OK(weft_time_eagerly(r->comm, r->stream, pause_or_fail, &p, &options, &timing));
  EXPECT(p.calls == 1 + 2 * (1 + 3) && timing.least >= 2000);
}

Test(timings, of_eager_work_have_the_time_of_the_slowest_host) { RUN(time_the_host, 2); }

Test(sizes, are_read_as_they_are_written) {
  uint64_t state = 1;
  for (int i = 0; i < 1000; i++) {
    size_t bytes = draw(&state, 5000) << draw(&state, 44), read = 1;
    cr_assert(weft_size_read(weft_size_write(bytes).text, &read) == WEFT_OK && read == bytes, "%zu", bytes);
  }
  cr_expect(!strcmp(weft_size_write(1536).text, "1536"));
  cr_expect(!strcmp(weft_size_write(3 << 20).text, "3M"));
  cr_expect(!strcmp(weft_size_write((size_t)1 << 40).text, "1024G"));
  static const char *const wrong[] = {"", "K", "-1", " 1", "1 K", "1T", "1KK", "1iB", "0x10", "1e3", "67108865G"};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
    cr_expect_eq(weft_size_read(wrong[i], &(size_t){0}), WEFT_INVALID, "\"%s\"", wrong[i]);
}
