#include "tests/collectives/tuning_fixture.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/collectives/tuning_kernels.h"

tuned_coll open_coll(rank *r) {
  tuned_coll t = {r};
  OK(weft_coll_create(r->comm, &(weft_coll_options){sizeof(weft_coll_options), 4 << 20}, &t.coll));
  const weft_site *site = weft_coll_site(t.coll);
  t.warp = site->warp_size;
  snprintf(t.topology, sizeof t.topology, "topology architecture=%s ranks=%d domains=%d link=%s ranks_per_device=%d",
           site->architecture, r->count, site->topology.domains,
           (const char *[]){"local", "fabric", "peer", "host"}[site->topology.link], site->topology.ranks_per_device);
  snprintf(t.folder, sizeof t.folder, "%s/tuning.XXXXXX", getenv("TEST_TMPDIR") ? getenv("TEST_TMPDIR") : "/tmp");
  if (r->index == 0) EXPECT(mkdtemp(t.folder));
  OK(weft_bootstrap_broadcast(weft_comm_bootstrap(r->comm), t.folder, sizeof t.folder, 0));
  snprintf(t.path, sizeof t.path, "%s/table", t.folder);
  return t;
}

void close_coll(tuned_coll *t) {
  weft_coll_destroy(t->coll);
  meet(t->r);
  if (t->r->index != 0) return;
  unlink(t->path);
  EXPECT(!rmdir(t->folder));
}

void write_table(const tuned_coll *t, const char *format, ...) {
  meet(t->r);
  if (t->r->index == 0) {
    FILE *file = fopen(t->path, "w");
    va_list args;
    va_start(args, format);
    EXPECT(file && vfprintf(file, format, args) >= 0 && !fclose(file));
    va_end(args);
  }
  meet(t->r);
}

const char *table_text(const tuned_coll *t) {
  static __thread char text[8192];
  FILE *file = fopen(t->path, "r");
  EXPECT(file);
  text[fread(text, 1, sizeof text - 1, file)] = '\0';
  fclose(file);
  return text;
}

weft_call_options choice_at(const tuned_coll *t, weft_collective collective, size_t size) {
  size_t count = size / weft_size_of_count(collective, WEFT_U8, t->r->count, 1);
  weft_call_options choice = {sizeof choice};
  OK(weft_coll_choice(t->coll, &(weft_call){collective, .count = count, .type = WEFT_U8}, NULL, &choice));
  return choice;
}

weft_call_options choice_for(const tuned_coll *t, size_t size, weft_memory_kind memory, bool captured) {
  weft_call_options choice = {sizeof choice, .memory = memory, .captured = captured};
  OK(weft_coll_choice(t->coll, &(weft_call){WEFT_ALLREDUCE, .count = size, .type = WEFT_U8}, &choice, &choice));
  return choice;
}

bool same_choice(weft_call_options a, weft_call_options b) {
  return !strcmp(a.algorithm, b.algorithm) && a.blocks == b.blocks && a.threads == b.threads;
}

bool chooses(const tuned_coll *t, size_t allreduce_size, const char *algorithm, int blocks, int threads) {
  weft_call_options got = choice_at(t, WEFT_ALLREDUCE, allreduce_size);
  return same_choice(got,
                     (weft_call_options){0, algorithm, blocks ? blocks : got.blocks, threads ? threads : got.threads});
}

static const char *refuse_f64(const weft_algorithm *self, const weft_query *query) {
  return (void)self, query->how.type == WEFT_F64 ? "it has no f64" : NULL;
}

void register_mine(const tuned_coll *t) {
  weft_algorithm mine = {sizeof mine, "Mine", WEFT_ALLREDUCE, &do_nothing, .obstacle = refuse_f64};
  OK(weft_algorithm_register(t->coll, &mine));
}
