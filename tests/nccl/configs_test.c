/* The configs of comms and of collectives, and limits on blocks. */

#include "tests/nccl/fixture.h"

enum { LARGE = 1 << 15 };

static void configs(rank *r) {
  ncclComm_t comm = (ncclComm_t)r;
  ncclUniqueId id = {{0}};
  ncclConfig_t config = weft_nccl_unset_config;
  take_place(r);
  REFUSED(ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER", ncclCommInitRankConfig, &comm, 1, id, 0, &(ncclConfig_t){0});
  EXPECT(!comm);
  config.maxCTAs = 0;
  REFUSED(ncclInvalidArgument, "maxCTAs", ncclCommInitRankConfig, &comm, 1, id, 0, &config);
  config.maxCTAs = INT_MIN, config.blocking = 2;
  REFUSED(ncclInvalidArgument, "blocking is 2", ncclCommInitRankConfig, &comm, 1, id, 0, &config);
  REFUSED(ncclInvalidArgument, "no rank 1 of 1", ncclCommInitRank, &comm, 1, id, 1);
  REFUSED(ncclInvalidArgument, "the id is not one", ncclCommInitRank, &comm, 1, id, 0);
  EXPECT(!comm);
  REFUSED(ncclInvalidArgument, "no device 9999", ncclCommInitAll, &comm, 1, (int[]){9999});

  /* An older program's config ends early, or has padding where a later field is. */
  config = (ncclConfig_t){offsetof(ncclConfig_t, cgaClusterSize), config.magic, 21400, 1, .maxCTAs = -5};
  DONE(ncclCommDestroy, join(r, &config));
  config = weft_nccl_unset_config;
  config.version = 22809, config.numRmaCtx = -5;
  setenv("NCCL_COMM_BLOCKING", "7", 1);
  DONE(ncclCommDestroy, join(r, &config));
}

Test(comms, check_their_config) { RUN(configs, 1, .bare = true); }

/* Returns what the log says of the call. */
static const char *log_of_a_large_call(const rank *r, ncclComm_t comm, const ncclCollConfig_t *config) {
  int64_t *words = words_from(r, 0, LARGE);
  listen_to_stderr();
  ncclResult_t result = NCCL(ncclAllReduceConfig, words, words, LARGE, ncclInt64, ncclMax, comm, r->stream, config);
  const char *log = stderr_heard();
  EXPECT_THAT(result == ncclSuccess, "%s", log);
  expect_words(r, words, 0, LARGE);
  OK(weft_free(words));
  return log;
}

static long blocks_of_a_large_call(const rank *r, ncclComm_t comm, const ncclCollConfig_t *config) {
  const char *grid = strstr(log_of_a_large_call(r, comm, config), " on ");
  EXPECT(grid);
  return strtol(grid + 4, NULL, 10);
}

#define LOGGED .bare = true, .processes = true, .settings = {"NCCL_DEBUG=TRACE"}

static void capped(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  config.maxCTAs = r->index ? 1 : 30;
  ncclComm_t comm = join(r, &config), heir;
  DONE(ncclCommSplit, comm, 0, 0, &heir, NULL);
  EXPECT(blocks_of_a_large_call(r, comm, NULL) == 1 && blocks_of_a_large_call(r, heir, NULL) == 1);
}

Test(comms, keep_to_the_lowest_max_ctas) { RUN(capped, 2, LOGGED); }

/* Only rank 1 has the variable. */
static void capped_by_variables(rank *r) {
  static const struct {
    const char *name, *value;
    int in_config;
    bool limits;
  } cases[] = {{"NCCL_MAX_CTAS", "-1", INT_MIN, false}, {"NCCL_MAX_CTAS", "5000", INT_MIN, false},
               {"NCCL_MAX_CTAS", "1", INT_MIN, true},   {"NCCL_MAX_CTAS", "0x1", 30, true},
               {"NCCL_MAX_NCHANNELS", "0", 30, true},   {"WEFT_MAX_BLOCKS", "1", INT_MIN, true}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    ncclConfig_t config = weft_nccl_unset_config;
    config.maxCTAs = cases[i].in_config;
    if (r->index) setenv(cases[i].name, cases[i].value, 1);
    ncclComm_t comm = join(r, &config);
    unsetenv(cases[i].name);
    EXPECT_THAT((blocks_of_a_large_call(r, comm, NULL) == 1) == cases[i].limits, "%s=%s", cases[i].name,
                cases[i].value);
    DONE(ncclCommDestroy, comm);
  }
}

Test(comms, keep_to_any_ranks_variables) { RUN(capped_by_variables, 2, LOGGED); }

static void of_a_call(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclCollConfig_t config = weft_nccl_unset_call_config;
  long usual = blocks_of_a_large_call(r, comm, &config);
  config.maxCTAs = 1000;
  EXPECT(usual > 1 && blocks_of_a_large_call(r, comm, &config) == usual);
  config.maxCTAs = 1;
  EXPECT(blocks_of_a_large_call(r, comm, &config) == 1);
  config.algSelection = "one_shot";
  const char *log = log_of_a_large_call(r, comm, &config);
  HEARD(log, "by one_shot on 1 x");

  int64_t *word = words_from(r, 3, 1);
  config.algSelection = "ring";
  REFUSED(ncclInvalidArgument, "algSelection is \"ring\"", ncclAllReduceConfig, word, word, 1, ncclInt64, ncclSum, comm,
          r->stream, &config);
  REFUSED(ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER", ncclAllReduceConfig, word, word, 1, ncclInt64, ncclSum,
          comm, r->stream, &(ncclCollConfig_t){0});
  config.forceAlgSelection = 0;
  DONE(ncclGroupStart);
  DONE(ncclAllReduceConfig, word, word, 1, ncclInt64, ncclSum, comm, r->stream, &config);
  memset(&config, 0xff, sizeof config);
  DONE(ncclGroupEnd);
  expect_words(r, word, 6, 1);
  DONE(ncclCommDestroy, comm);
}

Test(collectives, follow_their_own_config) { RUN(of_a_call, 2, LOGGED); }
