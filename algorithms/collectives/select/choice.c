/* Choosing a call's algorithm and grid, from what all ranks know alike. The first of these to name an algorithm wins:
 * the call's options, WEFT_ALGORITHM, the user's selector, the tuning table, the cost model. */
#include "algorithms/collectives/select/choice.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>
#include <weft/tune.h>

#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/select/table.h"

/* "[COLLECTIVE=]ALGORITHM[:BLOCKS[:THREADS]]" */
static bool read_override(weft_coll *coll, char *text) {
  char *algorithm = text, *end;
  override *w = &coll->override_for_all;
  if (strchr(text, '=')) {
    weft_collective c = 0;
    strsep(&algorithm, "=");
    while (c < WEFT_COLLECTIVES && strcasecmp(text, weft_collective_name(c)) != 0) c++;
    if (c == WEFT_COLLECTIVES) return false;
    w = &coll->overrides[c];
  }
  size_t length = strcspn(algorithm, ":");
  if (*w->algorithm || !length || length >= NAME_BYTES) return false;
  memcpy(w->algorithm, algorithm, length);
  end = algorithm + length;
  int *numbers[] = {&w->blocks, &w->threads};
  for (int i = 0; i < 2 && *end == ':' && isdigit(end[1]); i++) {
    unsigned long number = strtoul(end + 1, &end, 10);
    if (number > MOST_BLOCKS) return false; /* a block has no more threads than that either */
    *numbers[i] = (int)number;
  }
  return !*end;
}

weft_status weft_overrides_read(weft_coll *coll) {
  const char *setting = weft_setting("WEFT_ALGORITHM");
  char copy[1024], *rest = setting ? copy : NULL;
  bool valid = !setting || snprintf(copy, sizeof copy, "%s", setting) < (int)sizeof copy;
  while (valid && rest) valid = read_override(coll, strsep(&rest, ","));
  WEFT_REQUIRE(valid,
               "WEFT_ALGORITHM is \"%s\"; set it to [COLLECTIVE=]ALGORITHM[:BLOCKS[:THREADS]], with commas between "
               "those for different collectives, and numbers up to 1024",
               setting);
  return WEFT_OK;
}

size_t weft_entry_capacity(const algorithm_entry *e, const weft_query *query) {
  const size_t most = (size_t)1 << 34; /* keeps a block's count of pieces within an int */
  size_t capacity = e->algorithm.capacity ? e->algorithm.capacity(&e->algorithm, query) : most;
  return MIN(capacity, most) / WEFT_LINE * WEFT_LINE;
}

static const char *obstacle(const algorithm_entry *e, const weft_query *query) {
  if (e->lacking) return e->lacking;
  if (query->uneven && !e->algorithm.uneven_kernel) return "it has no uneven form";
  const char *why = e->algorithm.obstacle ? e->algorithm.obstacle(&e->algorithm, query) : NULL;
  return why ?: weft_entry_capacity(e, query) ? NULL : "the scratch is too small for it";
}

/* For an algorithm that the caller has not named, and so need not have brought arguments for. */
static const char *obstacle_to_unasked(const algorithm_entry *e, const weft_query *query,
                                       const weft_call_options *options) {
  bool lacks_extra = e->algorithm.extra_bytes && !query->uneven && !options->extra && !e->algorithm.extra;
  return lacks_extra ? "the call has no extra arguments for it" : obstacle(e, query);
}

static weft_status no_such_algorithm(const weft_coll *coll, weft_collective collective, const char *name,
                                     const char *asker) {
  char names[512] = "";
  const char *next;
  for (int i = 0; (next = weft_algorithm_name(coll, collective, i)); i++)
    snprintf(names + strlen(names), sizeof names - strlen(names), " %s", next);
  return WEFT_ERROR(WEFT_INVALID, "%s names the algorithm \"%s\", which %s does not have; choose one of:%s", asker,
                    name, weft_collective_name(collective), names);
}

static weft_status insist(const weft_coll *coll, const weft_query *query, const weft_call_options *named,
                          const char *asker, choice *made) {
  const algorithm_entry *e = weft_table_find(coll, query->collective, named->algorithm);
  if (!e) return no_such_algorithm(coll, query->collective, named->algorithm, asker);
  const char *why = obstacle(e, query);
  if (why)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "%s names %s, which cannot run this %s: %s", asker, e->name,
                      weft_collective_name(query->collective), why);
  *made = (choice){e, {named->blocks, named->threads}, asker};
  return WEFT_OK;
}

static weft_status follow_selector(const weft_coll *coll, const weft_query *query, choice *made) {
  weft_call_options selected = {sizeof selected};
  if (coll->selector) coll->selector(coll->selector_context, query, &selected);
  return selected.algorithm ? insist(coll, query, &selected, "the selector", made) : WEFT_OK;
}

/* A call that exceeds the capacity is full launches and then one for the rest. */
double weft_entry_cost(const algorithm_entry *e, const weft_query *query) {
  weft_query full = *query, rest = *query;
  full.bytes = weft_entry_capacity(e, query);
  size_t full_launches = query->bytes ? (query->bytes - 1) / full.bytes : 0;
  rest.bytes -= full_launches * full.bytes;
  double cost = e->algorithm.cost(&e->algorithm, &rest);
  return full_launches ? cost + (double)full_launches * e->algorithm.cost(&e->algorithm, &full) : cost;
}

static weft_status follow_model(const weft_coll *coll, const weft_query *query, const weft_call_options *options,
                                choice *made) {
  double least = 0;
  const char *why = NULL;
  for (const algorithm_entry *e = coll->entries[query->collective]; e; e = e->next) {
    if (e->lacking || !e->algorithm.cost || (why = obstacle_to_unasked(e, query, options))) continue;
    double cost = weft_entry_cost(e, query);
    WEFT_REQUIRE(!isnan(cost), "the cost of %s is not a number; give its microseconds", e->name);
    if (!made->entry || cost < least) *made = (choice){e, .reason = "the cost model"}, least = cost;
  }
  if (made->entry) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "no algorithm can run this %s: %s", weft_collective_name(query->collective), why);
}

weft_status weft_check_grid(const weft_algorithm *algorithm, const weft_site *site, weft_shape shape, bool complete) {
  int warp = site->warp_size, most = algorithm->max_threads;
  WEFT_REQUIRE(
      (!shape.threads && !complete) || (shape.threads % warp == 0 && shape.threads > warp && shape.threads <= most),
      "threads is %d; %s takes a multiple of %d from %d to %d", shape.threads, algorithm->name, warp, 2 * warp, most);
  WEFT_REQUIRE(shape.blocks >= complete, "blocks is %d; give a positive number, or 0 for the default", shape.blocks);
  int limit = complete ? weft_algorithm_block_limit(algorithm, site, shape.threads) : shape.blocks;
  WEFT_REQUIRE(shape.blocks <= limit,
               "this coll may keep %d blocks of %d threads of %s on the device, not %d; ask for fewer", limit,
               shape.threads, algorithm->name, shape.blocks);
  return WEFT_OK;
}

static weft_status complete_grid(const weft_coll *coll, const weft_query *query, choice *made) {
  const weft_site *site = &coll->site;
  const weft_algorithm *algorithm = &made->entry->algorithm;
  weft_shape *shape = &made->shape;
  weft_query each = *query;
  each.bytes = MIN(query->bytes, weft_entry_capacity(made->entry, query));
  WEFT_TRY(weft_check_grid(algorithm, site, *shape, false));
  algorithm->shape(algorithm, &each, shape);
  WEFT_TRY(weft_check_grid(algorithm, site, *shape, true));
  /* A kernel that starts early is resident beside the one before, and both must fit this rank's places. */
  int places_each = howmany(shape->threads, weft_place_threads(algorithm->max_threads, site->block_threads));
  int room = made->entry->places ?: site->places;
  bool alone = site->topology.ranks_per_device == 1;
  shape->early = coll->can_start_early && (alone || places_each == 1) && 2 * shape->blocks * places_each <= room;
  shape->remote = true;
  return WEFT_OK;
}

/* The setting and the table serve many calls and colls, so they give way where they cannot serve. */
static void suggest(const weft_coll *coll, const weft_query *query, const weft_call_options *options, choice suggested,
                    choice *made) {
  if (options->blocks || options->threads) suggested.shape = (weft_shape){options->blocks, options->threads};
  const char *why = obstacle_to_unasked(suggested.entry, query, options);
  if (!why && complete_grid(coll, query, &suggested) == WEFT_OK) *made = suggested;
  else
    weft_log(WEFT_LOG_DEBUG, "%s names %s, which is passed over: %s", suggested.reason, suggested.entry->name,
             why ?: weft_last_error());
}

static weft_status follow_setting(const weft_coll *coll, const weft_query *query, const weft_call_options *options,
                                  choice *made) {
  bool for_all = !*coll->overrides[query->collective].algorithm;
  const override *w = for_all ? &coll->override_for_all : &coll->overrides[query->collective];
  if (!*w->algorithm) return WEFT_OK;
  const algorithm_entry *e = weft_table_find(coll, query->collective, w->algorithm);
  for (weft_collective other = 0; !e && for_all && other < WEFT_COLLECTIVES; other++)
    if (weft_table_find(coll, other, w->algorithm)) return WEFT_OK;
  if (!e) return no_such_algorithm(coll, query->collective, w->algorithm, "WEFT_ALGORITHM");
  suggest(coll, query, options, (choice){e, {w->blocks, w->threads}, "WEFT_ALGORITHM"}, made);
  return WEFT_OK;
}

static void follow_table(const weft_coll *coll, const weft_query *query, const weft_call_options *options,
                         choice *made) {
  size_t size = weft_size_of_count(query->collective, WEFT_U8, coll->site.ranks, query->bytes);
  const tuned_choice *found = weft_tuning_find(&coll->tuning, query, size);
  if (!found) return;
  suggest(coll, query, options,
          (choice){found->algorithm, {found->entry.blocks, found->entry.threads}, "the tuning table"}, made);
}

weft_status weft_choose(const weft_coll *coll, const weft_query *query, const weft_call_options *options,
                        choice *made) {
  choice suggested = *made = (choice){0};
  if (options->algorithm) WEFT_TRY(insist(coll, query, options, "the call", made));
  else WEFT_TRY(follow_setting(coll, query, options, &suggested));
  if (!made->entry && !suggested.entry) WEFT_TRY(follow_selector(coll, query, made));
  if (!made->entry && !suggested.entry) follow_table(coll, query, options, &suggested);
  if (suggested.entry) return *made = suggested, WEFT_OK;
  if (!made->entry) WEFT_TRY(follow_model(coll, query, options, made));
  if (options->blocks || options->threads) made->shape = (weft_shape){options->blocks, options->threads};
  return complete_grid(coll, query, made);
}

void weft_coll_select(weft_coll *coll, weft_selector_fn *selector, void *context) {
  coll->selector = selector;
  coll->selector_context = context;
}
