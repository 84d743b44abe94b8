/* What the loader refuses, and how a loaded plan is chosen. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/algorithm.h>
#include <weft/tune.h>

#include "algorithms/plan/file.h"
#include "tests/plan/plans.h"

#define SAVED "tests/plan/saved.plan"

TestSuite(loading, .init = open_folder, .fini = close_folder);
TestSuite(choosing, .init = open_folder, .fini = close_folder);
TestSuite(fuzzing, .init = open_folder, .fini = close_folder);

static const weft_coll_options small = {.scratch_bytes = 1 << 20};

static void saved(rank *r) {
  fixture f = set_up(r, 300000, small);
  OK(weft_plan_load_file(f.coll, SAVED, NULL));
  const weft_plan *plan = weft_plan_find(f.coll, WEFT_ALLREDUCE, "saved");
  EXPECT(plan && plan->reference && plan->blocks == 3 && !strcmp(weft_plan_tag(plan, "since"), "0.1.0"));
  check_trial(&f, (trial){70001, WEFT_F32, .algorithm = "saved"});
  tear_down(&f);
}

/* The file was saved by version 1 of the format, and must go on loading. */
Test(saved_plans, still_run) { RUN(saved, 2); }

static void refusals(rank *r) {
  fixture f = set_up(r, 4096, small);
  file_header *file;
  size_t bytes;
  OK(weft_plan_fetch(path_of("allreduce_direct"), (void **)&file, &bytes));
  FAILS(weft_plan_load(NULL, file, bytes, NULL), WEFT_INVALID, "needs a coll");
  FAILS(weft_plan_load(f.coll, NULL, bytes, NULL), WEFT_INVALID, "not a plan file");
  FAILS(weft_plan_load(f.coll, file, bytes - r->index, NULL), WEFT_INVALID, "rank 1: the plan file is damaged or cut");
  file->chunks++;
  FAILS(weft_plan_load(f.coll, file, bytes, NULL), WEFT_INVALID, "damaged");
  file->chunks--, file->version++;
  FAILS(weft_plan_load(f.coll, file, bytes, NULL), WEFT_INVALID, "has version 2, and this weft reads version 1");
  file->version--;
  FAILS(weft_plan_load_file(f.coll, path_of(r->index ? "absent" : "stated"), NULL), WEFT_INVALID,
        "absent.plan: No such");
  FAILS(weft_plan_load_file(f.coll, "tests/plan/features.py", NULL), WEFT_INVALID, "features.py: this is not a plan");
  FAILS(weft_plan_load_file(f.coll, "tests", NULL), WEFT_INVALID, "tests is not a plan file");
  FAILS(weft_plan_load_file(f.coll, SAVED, NULL), WEFT_UNSUPPORTED, "is for 2 ranks, and the comm has 3");
  FAILS(weft_plan_load_file(f.coll, path_of("crowded"), NULL), WEFT_EXHAUSTED, "3000 blocks that wait for each other");
  FAILS(weft_plan_load_file(f.coll, path_of("allreduce_switch"), NULL), WEFT_UNSUPPORTED, "has no multicast");

  weft_plan_options options = {sizeof options, "same"};
  FAILS(weft_plan_load_file(f.coll, path_of(r->index == 2 ? "stated" : "allreduce_direct"), &options), WEFT_MISMATCH,
        "ranks 0 and 2 load different plans");
  options.only_when_named = r->index == 1;
  FAILS(weft_plan_load(f.coll, file, bytes, &options), WEFT_MISMATCH, "ranks 0 and 1");
  options = (weft_plan_options){sizeof options, "bulk", 4096};
  FAILS(weft_plan_load(f.coll, file, bytes, &options), WEFT_INVALID, "has an algorithm \"bulk\" already");
  options.name = "a_name_that_has_32_characters___";
  FAILS(weft_plan_load(f.coll, file, bytes, &options), WEFT_INVALID, "up to 31 characters");
  options = (weft_plan_options){sizeof options, .scratch_bytes = 4095};
  FAILS(weft_plan_load(f.coll, file, bytes, &options), WEFT_INVALID, "from 4 KiB");
  options.scratch_bytes = 4096;
  FAILS(weft_plan_load_file(f.coll, path_of("many_chunks"), &options), WEFT_EXHAUSTED, "do not fit 4096");

  OK(weft_plan_load(f.coll, file, bytes, &options)); /* none of that has harmed the coll */
  free(file);
  check_trial(&f, (trial){1000, WEFT_F32, .algorithm = "allreduce_direct"});
  tear_down(&f);
}

Test(loading, refuses_on_every_rank_what_is_wrong_on_any) {
  write_plans(3, "allreduce_direct allreduce_switch stated crowded many_chunks");
  RUN(refusals, 3, .settings = {"WEFT_MULTICAST=0"});
}

static void out_of_reach(rank *r) {
  fixture f = set_up(r, 4096, small);
  FAILS(weft_plan_load_file(f.coll, path_of("allreduce_two_nodes"), NULL), WEFT_UNSUPPORTED,
        "ranks 0 and 1 in one domain");
  tear_down(&f);
}

Test(loading, refuses_a_plan_for_other_domains) {
  write_plans(4, "allreduce_two_nodes");
  RUN(out_of_reach, 4, .domains = "0101");
}

static weft_status choose(const fixture *f, weft_call call, const char *algorithm, weft_call_options *choice) {
  *choice = (weft_call_options){sizeof *choice, algorithm};
  return weft_coll_choice(f->coll, &call, choice, choice);
}

static const char *usual_for(const fixture *f, size_t count, weft_type type) {
  weft_call_options choice;
  OK(choose(f, (weft_call){WEFT_ALLREDUCE, .count = count, .type = type}, NULL, &choice));
  return choice.algorithm;
}

static void by_tag(void *context, const weft_query *query, weft_call_options *choice) {
  const char *name;
  for (int i = 0; (name = weft_algorithm_name(context, query->collective, i)); i++)
    if (weft_plan_tag(weft_plan_find(context, query->collective, name), "by")) choice->algorithm = name;
}

static void choices(rank *r) {
  fixture f = set_up(r, 8192, small);
  weft_call_options choice;
  OK(weft_plan_load_file(f.coll, path_of("stated"),
                         &(weft_plan_options){sizeof(weft_plan_options), .only_when_named = true}));
  const weft_plan *plan = weft_plan_find(f.coll, WEFT_ALLREDUCE, "STATED");
  EXPECT(plan && plan->instances == 1 && plan->min_bytes == 64 && plan->max_bytes == 4096);
  EXPECT(!strcmp(weft_plan_tag(plan, "empty"), "") && !weft_plan_tag(plan, "me") && !weft_plan_tag(NULL, "by"));
  EXPECT(!weft_plan_find(f.coll, WEFT_ALLREDUCE, "bulk") && !weft_plan_find(f.coll, WEFT_ALLGATHER, "stated"));
  EXPECT(!weft_plan_find(f.coll, WEFT_ALLREDUCE, usual_for(&f, 100, WEFT_F32)));
  weft_coll_select(f.coll, by_tag, f.coll);
  OK(choose(&f, (weft_call){WEFT_ALLREDUCE, .count = 1024}, NULL, &choice));
  EXPECT(choice.algorithm && !strcmp(choice.algorithm, "stated") && choice.blocks == 1 && choice.threads == 64);
  check_trial(&f, (trial){1024, WEFT_F32, .extra = "is not the plan's"});
  weft_coll_select(f.coll, NULL, NULL);
  FAILS(choose(&f, (weft_call){WEFT_ALLREDUCE, .count = 15}, "stated", &choice), WEFT_UNSUPPORTED,
        "outside the plan's sizes");
  FAILS(choose(&f, (weft_call){WEFT_ALLREDUCE, .count = 1025}, "stated", &choice), WEFT_UNSUPPORTED, "outside");

  /* The ring has the first claim, but may take only what it cannot round otherwise. */
  load(&f, "allreduce_ring");
  load(&f, "allreduce_packets");
  EXPECT(!strcmp(usual_for(&f, 100, WEFT_I32), "allreduce_ring") &&
         !strcmp(usual_for(&f, 100, WEFT_F32), "allreduce_packets"));
  EXPECT(!weft_plan_find(f.coll, WEFT_ALLREDUCE, usual_for(&f, 1 << 20, WEFT_F32)));
  FAILS(choose(&f, (weft_call){WEFT_ALLREDUCE, .count = 9}, "allreduce_ring", &choice), WEFT_UNSUPPORTED,
        "WEFT_ORDER=any");
  tear_down(&f);
}

Test(choosing, goes_by_sizes_tags_and_rounding) {
  write_plans(3, "stated allreduce_ring allreduce_packets");
  RUN(choices, 3, .settings = {"WEFT_CPU_WARP_SIZE=32"});
}

static void narrow_wire(rank *r) {
  fixture f = set_up(r, 8192, small);
  load(&f, "allreduce_two_nodes");
  EXPECT(!strcmp(usual_for(&f, 100, WEFT_BF16), "allreduce_two_nodes") &&
         !strcmp(usual_for(&f, 100, WEFT_E4M3), "rails_packets"));
  tear_down(&f);
}

Test(choosing, keeps_the_bits_across_domains) {
  write_plans(4, "allreduce_two_nodes");
  RUN(narrow_wire, 4, .domains = "0011");
}

static void different_settings(rank *r) {
  static const char *const odd[] = {"", "allreduce_ring", "absent"};
  setenv("WEFT_PLANS", !r->index ? path_of("allreduce_direct") : r->argument ? path_of(odd[r->argument]) : "", 1);
  fixture f = set_up(r, 4096, small);
  if (r->argument == 0)
    FAILS(weft_plan_load_setting(f.coll), WEFT_MISMATCH, "names 1 plans on rank 0, but 0 on rank 1");
  if (r->argument == 1) FAILS(weft_plan_load_setting(f.coll), WEFT_MISMATCH, "load different plans");
  if (r->argument == 2) FAILS(weft_plan_load_setting(f.coll), WEFT_INVALID, "absent.plan, where there is no plan file");
  tear_down(&f);
}

/* Were there an exchange, a rank could not make the call alone. */
static void no_setting(rank *r) {
  fixture f = set_up(r, 4096, small);
  if (r->index) OK(weft_plan_load_setting(f.coll));
  meet(r);
  tear_down(&f);
}

Test(loading, by_the_setting_is_alike_on_all_ranks_or_fails) {
  write_plans(2, "allreduce_direct allreduce_ring");
  for (long way = 0; way < 3; way++) RUN(different_settings, 2, way, .processes = true);
  RUN(no_setting, 2, .settings = {"WEFT_TIMEOUT_MS=5000"});
}

/* Changes a few words, mostly to near misses, and seals the file again so that the checksum does not save the
 * loader. */
static size_t mutate(const void *valid, size_t bytes, uint64_t *seed, file_header *file) {
  const size_t sealed = offsetof(file_header, name);
  EXPECT(bytes >= sizeof *file);
  uint32_t *words = (uint32_t *)((char *)memcpy(file, valid, bytes) + sealed);
  for (uint64_t changes = 1 + draw(seed, 2); changes--;) {
    uint32_t *word = &words[draw(seed, draw(seed, 4) ? (bytes - sealed) / 4 : 48)];
    uint32_t values[] = {*word + 1, *word - 1, draw(seed, 8), 1U << draw(seed, 32), UINT32_MAX - draw(seed, 2),
                         mix(*seed)};
    *word = values[draw(seed, 6)];
  }
  if (draw(seed, 50) == 0) bytes = sealed + draw(seed, bytes - sealed);
  file->bytes = bytes;
  file->checksum = weft_hash(WEFT_HASH_START, words, bytes - sealed);
  return bytes;
}

#define FUZZED "allreduce_packets small_pieces allreduce_switch port_puts in_the_output stated"

Test(fuzzing, the_reader_refuses_or_accepts) {
  write_plans(2, FUZZED);
  uint64_t seed = 0;
  int accepted = 0, tried = 0;
  for (char name[32], *at = NULL; next_name(&at, name);) {
    void *valid;
    size_t bytes;
    cr_assert_eq(weft_plan_fetch(path_of(name), &valid, &bytes), WEFT_OK);
    file_header *file = malloc(bytes);
    for (int i = 0; i < 10000; i++, tried++) {
      weft_status status = weft_plan_check(file, mutate(valid, bytes, &seed, file));
      cr_assert(status == WEFT_OK || status == WEFT_INVALID);
      accepted += status == WEFT_OK;
    }
    free(file);
    free(valid);
  }
  cr_expect(accepted > tried / 20 && accepted < tried / 2, "%d of %d were accepted", accepted, tried);
}

/* Such a plan may hang or compute nonsense, so it is run only on one rank, and nothing is asked of it but to keep
 * within its buffers. */
static void load_and_run_mutants(rank *r) {
  uint64_t seed = (uint64_t)r->count << 32;
  int loaded = 0;
  for (char name[32], *at = NULL; next_name(&at, name);) {
    void *valid;
    size_t bytes;
    OK(weft_plan_fetch(path_of(name), &valid, &bytes));
    file_header *file = malloc(bytes);
    fixture f = set_up(r, 4096, (weft_coll_options){.scratch_bytes = 1 << 20, .any_order = true});
    for (int i = 0; i < 40;) {
      size_t length = mutate(valid, bytes, &seed, file);
      if (weft_plan_check(file, length) != WEFT_OK) continue;
      char alias[32];
      snprintf(alias, sizeof alias, "mutant%d", i++);
      if (weft_plan_load(f.coll, file, length, &(weft_plan_options){sizeof(weft_plan_options), alias, 64 << 10}))
        continue;
      loaded++;
      trial t = {333, WEFT_I32, .algorithm = alias, .collective = file->collective};
      prepare(&f, &t);
      if (r->count > 1 || start(&f, &t, r->stream) != WEFT_OK) continue;
      char guards[2][GUARD_BYTES];
      download(r, guards[0], output_of(&f, &t) - GUARD_BYTES, GUARD_BYTES);
      download(r, guards[1], output_of(&f, &t) + t.count * sizeof(int32_t), GUARD_BYTES);
      EXPECT(guards[0][0] && !memcmp(guards, (char *)guards + 1, sizeof guards - 1));
    }
    OK(weft_comm_status(r->comm));
    tear_down(&f);
    free(file);
    free(valid);
  }
  EXPECT_THAT(loaded > 50, "only %d were loaded", loaded);
}

Test(fuzzing, what_the_reader_accepts_is_safe_to_load_and_run) {
  write_plans(2, "allreduce_packets small_pieces allreduce_switch in_the_output");
  RUN(load_and_run_mutants, 2);
  write_plans(1, "allreduce_direct small_pieces many_chunks");
  RUN(load_and_run_mutants, 1);
}
