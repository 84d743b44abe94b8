/* Giving a coll its table, the same on every rank. */
#include "algorithms/collectives/tuning/tuning.h"

#include <stdlib.h>
#include <string.h>
#include <weft/support.h>
#include <weft/tune.h>

#include "algorithms/collectives/select/choice.h"
#include "algorithms/collectives/select/table.h"

tuning_topology weft_tuning_topology(const weft_coll *coll) {
  const weft_site *site = weft_coll_site(coll);
  tuning_topology t = {"", site->ranks, site->topology.domains, site->topology.ranks_per_device, site->topology.link};
  snprintf(t.architecture, sizeof t.architecture, "%s", site->architecture);
  return t;
}

/* This is on the way to every coll, so it takes one exchange unless a rank has failed. */
weft_status weft_tuning_compare(weft_comm *comm, weft_status mine, uint64_t digest, int *odd_rank) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm);
  uint64_t all[weft_comm_ranks(comm)];
  WEFT_TRY(weft_vote(bootstrap, mine));
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &digest, all, sizeof digest));
  *odd_rank = 0;
  for (int r = weft_comm_ranks(comm) - 1; r > 0; r--)
    if (all[r] != all[0]) *odd_rank = r;
  return WEFT_OK;
}

void weft_tuning_bind(weft_coll *coll) {
  for (int i = 0; i < coll->tuning.starts[TUNING_LISTS]; i++) {
    tuned_choice *c = &coll->tuning.choices[i];
    c->algorithm = weft_table_find(coll, c->entry.collective, c->entry.algorithm);
  }
}

static weft_status make_room(tuning *t, int entries) {
  WEFT_ENSURE(t->choices = calloc(entries + 1, sizeof *t->choices), "keep a tuning table");
  return WEFT_OK;
}

static void append(tuning *t, const tuning_entry *entry) {
  if (entry->from >= entry->to) return;
  t->choices[t->starts[TUNING_LISTS]].entry = *entry;
  for (int list = weft_tuning_list_of(entry) + 1; list <= TUNING_LISTS; list++) t->starts[list]++;
}

static int by_list_and_size(const void *a, const void *b) {
  const tuning_entry *x = &((const tuned_choice *)a)->entry, *y = &((const tuned_choice *)b)->entry;
  return weft_tuning_list_of(x) - weft_tuning_list_of(y) ?: (x->from > y->from) - (x->from < y->from);
}

/* Gives `made` to the coll if all ranks have agreed to, and otherwise frees it. */
static weft_status install(weft_coll *coll, tuning made, weft_status agreed) {
  free(agreed == WEFT_OK ? coll->tuning.choices : made.choices);
  WEFT_TRY(agreed);
  if (made.choices) qsort(made.choices, made.starts[TUNING_LISTS], sizeof *made.choices, by_list_and_size);
  coll->tuning = made;
  weft_tuning_bind(coll);
  return WEFT_OK;
}

weft_status weft_tuning_add(weft_coll *coll, tuning_results results) {
  int older = coll->tuning.starts[TUNING_LISTS];
  tuning made = {0};
  weft_status status = make_room(&made, 2 * older + results.count);
  for (int i = 0; i < older && status == WEFT_OK; i++) {
    tuning_entry left[2];
    weft_tuning_entry_displace(&coll->tuning.choices[i].entry, results, left);
    append(&made, &left[0]);
    append(&made, &left[1]);
  }
  for (int i = 0; i < results.count && status == WEFT_OK; i++) append(&made, &results.entries[i]);
  return install(coll, made, weft_bootstrap_agree(weft_comm_bootstrap(coll->comm), status));
}

static weft_status check_name(const weft_coll *coll, const tuning_entry *e) {
  if (!*e->algorithm || e->users) return WEFT_OK;
  const algorithm_entry *named = weft_table_find(coll, e->collective, e->algorithm);
  WEFT_REQUIRE(named && weft_built_in_name(named->id),
               "weft has no algorithm \"%s\" for %s; correct the name, or write user:%s for one of your own",
               e->algorithm, weft_collective_name(e->collective), e->algorithm);
  return WEFT_OK;
}

/* Threads that the algorithm can never have are a mistake. Too many blocks need not be: this coll may be capped. */
static weft_status check_grid(const weft_coll *coll, const tuning_entry *e) {
  const algorithm_entry *named = weft_table_find(coll, e->collective, e->algorithm);
  return named ? weft_check_grid(&named->algorithm, &coll->site, (weft_shape){e->blocks, e->threads}, false) : WEFT_OK;
}

weft_status weft_tuning_check(const weft_coll *coll, const tuning_table *table) {
  tuning_topology ours = weft_tuning_topology(coll);
  for (const tuning_line *line = table->lines; line < table->lines + table->count; line++) {
    if (!line->has_entry) continue;
    WEFT_TRY(weft_tuning_blame(table, line->number, check_name(coll, &line->entry)));
    if (weft_same_topology(&line->topology, &ours))
      WEFT_TRY(weft_tuning_blame(table, line->number, check_grid(coll, &line->entry)));
  }
  return WEFT_OK;
}

/* The digest is of what the lines mean, in any order. */
static weft_status take_section(const weft_coll *coll, const tuning_table *table, tuning *made, uint64_t *digest) {
  tuning_topology ours = weft_tuning_topology(coll);
  bool found = false;
  WEFT_TRY(weft_tuning_check(coll, table));
  WEFT_TRY(make_room(made, table->count));
  *digest = WEFT_HASH_START;
  for (const tuning_line *line = table->lines; line < table->lines + table->count; line++) {
    bool fits = weft_same_topology(&line->topology, &ours);
    found |= fits;
    if (!line->has_entry) continue;
    if (fits) append(made, &line->entry);
    tuning_text section = weft_topology_text(&line->topology), entry = weft_tuning_entry_text(&line->entry);
    *digest +=
        weft_hash(weft_hash(WEFT_HASH_START, section.text, strlen(section.text)), entry.text, strlen(entry.text));
  }
  if (weft_comm_rank(coll->comm) == 0)
    weft_log(found ? WEFT_LOG_INFO : WEFT_LOG_WARN, "%s has %s \"%s\"%s", table->path,
             found ? "a section" : "no section", weft_topology_text(&ours).text,
             found ? "" : ", so the model chooses; run weft tune there to add one");
  return WEFT_OK;
}

weft_status weft_tuning_load(weft_coll *coll, const char *path) {
  WEFT_REQUIRE(coll, "weft_tuning_load needs a coll");
  tuning_table table = {0};
  tuning made = {0};
  uint64_t digest = 0;
  weft_status status = path ? weft_tuning_read(path, &table) : WEFT_OK;
  if (path && status == WEFT_OK) status = take_section(coll, &table, &made, &digest);
  weft_tuning_free(&table);
  int odd_rank;
  status = weft_tuning_compare(coll->comm, status, digest, &odd_rank);
  if (status == WEFT_OK && odd_rank)
    status = WEFT_ERROR(
        WEFT_MISMATCH,
        "ranks 0 and %d have different tuning tables (rank %d has %s); give every rank the same file, or none",
        odd_rank, weft_comm_rank(coll->comm), path ? path : "none");
  return install(coll, made, status);
}
