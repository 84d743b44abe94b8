/* Adding an epilogue to a coll. It gets an entry of the table for each schedule, so that the one launcher serves it. */
#include "algorithms/collectives/fused/register.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/elastic.h>
#include <weft/memory.h>
#include <weft/support.h>

#include "algorithms/collectives/fused/rules.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/select/table.h"
#include "algorithms/common/create.h"

enum { MOST_LETTERS = NAME_BYTES - sizeof "_one_shot_exact" };

/* What ranks compare. */
typedef struct rank_config {
  char name[MOST_LETTERS + 1];
  int type, exact_kernels, max_blocks; /* the second is a set of schedules */
} rank_config;

typedef struct draft {
  weft_epilogue *epilogue;
  algorithm_entry *entries[2][SCHEDULES]; /* the second are the exact ones */
  rank_config mine;
} draft;

static weft_status check(const weft_coll *coll, const weft_epilogue_options *given) {
  const char *name = given->name;
  size_t letters = name ? strspn(name, "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ") : 0;
  WEFT_REQUIRE(letters && letters <= MOST_LETTERS && !name[letters],
               "an epilogue needs a name of up to %d letters, digits and underscores", MOST_LETTERS);
  WEFT_REQUIRE(weft_is_16_bit_float(given->type), "epilogue %s is for %s; rows are of f16 or bf16", name,
               weft_type_name(given->type) ?: "no type");
  WEFT_REQUIRE(given->kernel, "epilogue %s needs a kernel", name);
  if (coll->epilogue_count == BUILT_IN_EPILOGUES + MOST_OWN_EPILOGUES)
    return WEFT_ERROR(WEFT_EXHAUSTED, "a coll holds up to %d epilogues of your own; make another", MOST_OWN_EPILOGUES);
  return WEFT_OK;
}

static weft_status create_entry(const weft_coll *coll, const weft_epilogue_options *given, weft_row_schedule schedule,
                                bool exact, draft *d) {
  const weft_kernel *kernel = exact ? given->exact_kernels[schedule] : given->kernel;
  if (!kernel) return WEFT_OK;
  d->mine.exact_kernels |= exact << schedule;
  char name[NAME_BYTES];
  snprintf(name, sizeof name, "%s_%s%s", given->name, weft_schedule_name(schedule), exact ? "_exact" : "");
  WEFT_REQUIRE(!weft_table_find(coll, WEFT_ALLREDUCE, name), "the coll has \"%s\" already; take another name", name);
  WEFT_REQUIRE(
      given->extra_bytes <= WEFT_MAX_ARGUMENT_BYTES && kernel->args_bytes <= WEFT_MAX_ARGUMENT_BYTES &&
          kernel->args_bytes == roundup(sizeof(weft_rows_task) + given->extra_bytes, _Alignof(weft_rows_task)),
      "the argument of kernel %s has %zu bytes; make it a weft_rows_task and then the %zu extra ones, within %d",
      kernel->name, kernel->args_bytes, given->extra_bytes, WEFT_MAX_ARGUMENT_BYTES);

  weft_algorithm algorithm = weft_epilogue_rules;
  algorithm.name = name;
  algorithm.kernel = kernel;
  algorithm.extra_bytes = sizeof(weft_rows_task) - sizeof(weft_task) + given->extra_bytes;
  algorithm.spans_domains = schedule == WEFT_ROWS_UNFUSED;
  algorithm.reads_inputs = schedule != WEFT_ROWS_UNFUSED;
  weft_kernel_info info;
  WEFT_TRY(weft_kernel_load(kernel, weft_place_threads(algorithm.max_threads, coll->site.block_threads), &info));
  d->mine.max_blocks = MIN(d->mine.max_blocks, info.resident_blocks / coll->site.topology.ranks_per_device);
  return weft_entry_create(coll, &algorithm, ROW_WISE, FIRST_EPILOGUE_ID + (int)schedule, &d->entries[exact][schedule]);
}

static weft_status draft_epilogue(weft_coll *coll, const weft_epilogue_options *options, draft *d) {
  weft_epilogue_options given;
  WEFT_TRY(weft_options_read(options, &given, sizeof given));
  WEFT_TRY(check(coll, &given));
  WEFT_ENSURE(d->epilogue = malloc(sizeof *d->epilogue), "register an epilogue");
  *d->epilogue = (weft_epilogue){coll, coll->epilogue_count, given.type, given.extra_bytes};
  snprintf(d->mine.name, sizeof d->mine.name, "%s", given.name);
  d->mine.type = given.type;
  d->mine.max_blocks = MOST_BLOCKS;

  for (weft_row_schedule s = coll->site.topology.domains > 1 ? WEFT_ROWS_UNFUSED : 0; s <= WEFT_ROWS_UNFUSED; s++)
    for (int exact = 0; exact < 2; exact++) WEFT_TRY(create_entry(coll, &given, s, exact, d));
  return coll->sums ? WEFT_OK : weft_library_alloc(coll->comm, weft_sums_bytes(&coll->site), &coll->sums);
}

static weft_status compare(const weft_coll *coll, const rank_config *all, draft *d) {
  for (const rank_config *first = all, *e = first; e < first + coll->site.ranks; e++) {
    if (strncmp(e->name, first->name, sizeof e->name) != 0 || e->type != first->type)
      return WEFT_ERROR(WEFT_MISMATCH,
                        "rank 0 registers epilogue %.16s of %s, but rank %td %.16s of %s; register the same on all",
                        first->name, weft_type_name(first->type), e - first, e->name, weft_type_name(e->type));
    if (e->exact_kernels != first->exact_kernels)
      return WEFT_ERROR(WEFT_MISMATCH,
                        "ranks 0 and %td give %.16s exact kernels for different schedules; give the same", e - first,
                        e->name);
    d->mine.max_blocks = MIN(d->mine.max_blocks, e->max_blocks);
  }
  return WEFT_OK;
}

weft_status weft_epilogue_register(weft_coll *coll, const weft_epilogue_options *options, weft_epilogue **epilogue) {
  WEFT_REQUIRE(coll, "weft_epilogue_register needs a coll");
  if (!epilogue)
    return weft_vote(weft_comm_bootstrap(coll->comm),
                     WEFT_ERROR(WEFT_INVALID, "weft_epilogue_register needs a place for the epilogue"));
  draft d;
  memset(&d, 0, sizeof d); /* its padding too, which is sent */
  WEFT_CREATION(creation, coll->comm, rank_config);
  weft_status status = weft_creation_gather(&creation, creation.status ?: draft_epilogue(coll, options, &d), &d.mine);
  if (status == WEFT_OK) status = compare(coll, creation.configs, &d);
  for (int i = 0; i < 2 * SCHEDULES; i++) {
    algorithm_entry *r = d.entries[i % 2][i / 2];
    if (status != WEFT_OK || !r) {
      free(r);
      continue;
    }
    r->algorithm.max_blocks = d.mine.max_blocks;
    (i % 2 ? d.epilogue->exact : d.epilogue->algorithms)[i / 2] = &r->algorithm;
    weft_table_append(coll, r);
  }
  if (status != WEFT_OK) return free(d.epilogue), status;
  *epilogue = coll->epilogues[coll->epilogue_count++] = d.epilogue;
  return WEFT_OK;
}

void weft_epilogues_destroy(weft_coll *coll) {
  for (int i = 0; i < coll->epilogue_count; i++) free(coll->epilogues[i]);
  weft_free(coll->sums);
}
