/* The table of algorithms, and its built-in entries. */
#include "algorithms/collectives/select/table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"

typedef struct built_in {
  weft_collective collective;
  int traits;
  const char *name;
  const weft_algorithm *rules;
  const weft_kernel *kernels[4], *common_kernels[4]; /* for any number of ranks, and then for 2, 4 and 8 */
  const weft_kernel *uneven_kernel;
} built_in;

#define ANY(name) {&name##_any}
#define BOTH(kernels, name) kernels(name), kernels(name##_common)

#define ONE_SHOT 0, "one_shot", &weft_one_shot_rules
#define PULL_PACKETS READS_INPUTS, "pull_packets", &weft_pull_packets_rules
#define SHORT_BULK READS_INPUTS | WRITES_OUTPUTS, "short_bulk", &weft_short_bulk_rules
#define BULK(traits) (traits), "bulk", &weft_bulk_rules
#define STAGED 0, "staged", &weft_staged_rules
#define SWITCH_PACKETS BY_SWITCH, "switch_packets", &weft_switch_packets_rules
#define SWITCH(traits) BY_SWITCH | (traits), "switch", &weft_switch_rules
#define RAILS \
  ACROSS_DOMAINS, "rails", &weft_rails_rules, { &weft_rails }
#define RAILS_PACKETS \
  ACROSS_DOMAINS | BY_PACKETS, "rails_packets", &weft_rails_packets_rules, { &weft_rails_packets }
#define TWO_HOPS \
  ACROSS_DOMAINS | IN_TWO_HOPS, "rails_two_hops", &weft_rails_rules, { &weft_rails }

static const built_in built_ins[] = {
    {WEFT_ALLREDUCE, ONE_SHOT, BOTH(ALL, weft_allreduce_one_shot)},
    {WEFT_ALLREDUCE, 0, "two_shot", &weft_two_shot_rules, BOTH(ALL, weft_allreduce_two_shot)},
    {WEFT_ALLREDUCE, PULL_PACKETS, ANY(weft_allreduce_pull_packets), ALL(weft_allreduce_pull_packets_common)},
    {WEFT_ALLREDUCE, SHORT_BULK, ANY(weft_allreduce_short_bulk), ALL(weft_allreduce_short_bulk_common)},
    {WEFT_ALLREDUCE, BULK(READS_INPUTS | WRITES_OUTPUTS), ANY(weft_allreduce_bulk), ALL(weft_allreduce_bulk_common)},
    {WEFT_ALLREDUCE, STAGED, ANY(weft_allreduce_bulk), ALL(weft_allreduce_bulk_common)},
    {WEFT_ALLREDUCE, SWITCH_PACKETS, BOTH(ANY, weft_allreduce_switch_packets)},
    {WEFT_ALLREDUCE, SWITCH(IN_ANY_ORDER | READS_INPUTS | WRITES_OUTPUTS), ANY(weft_allreduce_switch)},
    {WEFT_ALLREDUCE, RAILS_PACKETS},
    {WEFT_ALLREDUCE, RAILS},
    {WEFT_ALLREDUCE, TWO_HOPS},

    {WEFT_ALLGATHER, ONE_SHOT, ALL(weft_allgather_one_shot), .uneven_kernel = &weft_allgatherv_one_shot},
    {WEFT_ALLGATHER, PULL_PACKETS, ALL(weft_allgather_pull_packets), .uneven_kernel = &weft_allgatherv_one_shot},
    {WEFT_ALLGATHER, BULK(READS_INPUTS | WRITES_OUTPUTS), ALL(weft_allgather_bulk),
     .uneven_kernel = &weft_allgatherv_staged},
    {WEFT_ALLGATHER, STAGED, ALL(weft_allgather_bulk), .uneven_kernel = &weft_allgatherv_staged},
    {WEFT_ALLGATHER, SWITCH_PACKETS, ANY(weft_allgather_switch_packets)},
    {WEFT_ALLGATHER, SWITCH(WRITES_OUTPUTS), ANY(weft_allgather_switch)},
    {WEFT_ALLGATHER, RAILS_PACKETS},
    {WEFT_ALLGATHER, RAILS},

    {WEFT_REDUCE_SCATTER, ONE_SHOT, BOTH(ALL, weft_reduce_scatter_one_shot), &weft_reduce_scatterv_one_shot},
    {WEFT_REDUCE_SCATTER, PULL_PACKETS, ANY(weft_reduce_scatter_pull_packets),
     ALL(weft_reduce_scatter_pull_packets_common), &weft_reduce_scatterv_one_shot},
    {WEFT_REDUCE_SCATTER, BULK(READS_INPUTS), ANY(weft_reduce_scatter_bulk), ALL(weft_reduce_scatter_bulk_common),
     &weft_reduce_scatterv_staged},
    {WEFT_REDUCE_SCATTER, STAGED, ANY(weft_reduce_scatter_bulk), ALL(weft_reduce_scatter_bulk_common),
     &weft_reduce_scatterv_staged},
    {WEFT_REDUCE_SCATTER, SWITCH(IN_ANY_ORDER | READS_INPUTS), ANY(weft_reduce_scatter_switch)},
    {WEFT_REDUCE_SCATTER, RAILS_PACKETS},
    {WEFT_REDUCE_SCATTER, RAILS},

    {WEFT_BROADCAST, ONE_SHOT, ALL(weft_broadcast_one_shot)},
    {WEFT_BROADCAST, BULK(READS_INPUTS | WRITES_OUTPUTS), ALL(weft_broadcast_bulk)},
    {WEFT_BROADCAST, STAGED, ALL(weft_broadcast_bulk)},
    {WEFT_BROADCAST, SWITCH_PACKETS, ANY(weft_broadcast_switch_packets)},
    {WEFT_BROADCAST, SWITCH(WRITES_OUTPUTS), ANY(weft_broadcast_switch)},
    {WEFT_BROADCAST, RAILS_PACKETS},
    {WEFT_BROADCAST, RAILS},
    {WEFT_BROADCAST, TWO_HOPS},

    {WEFT_REDUCE, ONE_SHOT, ANY(weft_reduce_one_shot), ALL(weft_reduce_one_shot_common)},
    {WEFT_REDUCE, BULK(READS_INPUTS | WRITES_OUTPUTS), ANY(weft_allreduce_bulk), ALL(weft_reduce_bulk_common)},
    {WEFT_REDUCE, STAGED, ANY(weft_allreduce_bulk), ALL(weft_reduce_bulk_common)},
    {WEFT_REDUCE, RAILS_PACKETS},
    {WEFT_REDUCE, RAILS},
    {WEFT_REDUCE, TWO_HOPS},

    {WEFT_GATHER, ONE_SHOT, ANY(weft_gather_one_shot)},
    {WEFT_GATHER, BULK(READS_INPUTS | WRITES_OUTPUTS), ANY(weft_gather_bulk)},
    {WEFT_GATHER, STAGED, ANY(weft_gather_bulk)},
    {WEFT_GATHER, RAILS_PACKETS},
    {WEFT_GATHER, RAILS},

    {WEFT_SCATTER, ONE_SHOT, ANY(weft_scatter_one_shot)},
    {WEFT_SCATTER, BULK(READS_INPUTS), ANY(weft_scatter_bulk)},
    {WEFT_SCATTER, STAGED, ANY(weft_scatter_bulk)},
    {WEFT_SCATTER, RAILS_PACKETS},
    {WEFT_SCATTER, RAILS},

    {WEFT_ALLTOALL, ONE_SHOT, ALL(weft_alltoall_one_shot)},
    {WEFT_ALLTOALL, PULL_PACKETS, ALL(weft_alltoall_pull_packets)},
    {WEFT_ALLTOALL, BULK(READS_INPUTS | WRITES_OUTPUTS), ALL(weft_alltoall_bulk)},
    {WEFT_ALLTOALL, STAGED, ALL(weft_alltoall_bulk)},
    {WEFT_ALLTOALL, RAILS_PACKETS},
    {WEFT_ALLTOALL, RAILS},

    {WEFT_BARRIER, ONE_SHOT, ANY(weft_barrier_one_shot)},
    {WEFT_BARRIER, RAILS_PACKETS},
    {WEFT_BARRIER, RAILS},
};

enum { BUILT_INS = sizeof built_ins / sizeof *built_ins };
_Static_assert(sizeof built_ins / sizeof *built_ins <= FIRST_OWN_ID, "ids would collide");

const weft_kernel *weft_kernel_for(const weft_kernel *const kernels[4], int ranks) {
  return kernels[ranks == 2 ? 1 : ranks == 4 ? 2 : ranks == 8 ? 3 : 0] ?: kernels[0];
}

static weft_algorithm algorithm_of(const built_in *b, int ranks) {
  weft_algorithm algorithm = *b->rules;
  algorithm.size = sizeof algorithm;
  algorithm.name = b->name;
  algorithm.collective = b->collective;
  algorithm.kernel = weft_kernel_for(b->kernels, ranks);
  algorithm.common_kernel = weft_kernel_for(b->common_kernels, ranks);
  algorithm.uneven_kernel = b->uneven_kernel;
  algorithm.spans_domains = b->traits & ACROSS_DOMAINS;
  algorithm.reads_inputs = b->traits & READS_INPUTS;
  algorithm.writes_outputs = b->traits & WRITES_OUTPUTS;
  return algorithm;
}

static const char *lacking(const weft_algorithm *algorithm, int traits, int domains, bool multicast, bool any_order) {
  if (domains > 1 && !algorithm->spans_domains) return "it is for ranks of one domain";
  if (domains == 1 && traits & ACROSS_DOMAINS) return "it is for ranks of several domains";
  if (traits & BY_SWITCH && !multicast) return "the scratch has no multicast address";
  return traits & IN_ANY_ORDER && !any_order ? "a switch reduces in an order of its own, which needs WEFT_ORDER=any"
                                             : NULL;
}

weft_status weft_algorithm_load(const weft_algorithm *algorithm, int threads, weft_kernel_info *least) {
  const weft_kernel *kernels[] = {algorithm->kernel, algorithm->common_kernel, algorithm->uneven_kernel};
  for (int i = 0; i < 3; i++) {
    weft_kernel_info info = *least;
    if (kernels[i]) WEFT_TRY(weft_kernel_load(kernels[i], threads, &info));
    least->resident_blocks = MIN(least->resident_blocks, info.resident_blocks);
    least->can_start_early &= info.can_start_early;
  }
  return WEFT_OK;
}

weft_status weft_table_load(weft_coll *coll, int block_threads, int *places) {
  const weft_topology *topology = weft_comm_topology(coll->comm);
  weft_kernel_info least = {MOST_BLOCKS * WEFT_MAX_DOMAIN, true};
  for (const built_in *b = built_ins; b < built_ins + BUILT_INS; b++) {
    weft_algorithm algorithm = algorithm_of(b, topology->domain_ranks);
    if (!lacking(&algorithm, b->traits, topology->domains, topology->multicast, true))
      WEFT_TRY(weft_algorithm_load(&algorithm, weft_place_threads(algorithm.max_threads, block_threads), &least));
  }
  WEFT_TRY(weft_kernel_load(&weft_gate, block_threads, NULL));
  coll->can_start_early = least.can_start_early;
  *places = least.resident_blocks;
  return WEFT_OK;
}

weft_status weft_entry_create(const weft_coll *coll, const weft_algorithm *algorithm, int traits, int id,
                              algorithm_entry **made) {
  const weft_site *site = &coll->site;
  algorithm_entry *e = *made = malloc(sizeof *e);
  WEFT_ENSURE(e, "add an algorithm");
  *e = (algorithm_entry){*algorithm, traits, .id = id};
  e->lacking = lacking(algorithm, traits, site->topology.domains, coll->constants.multicast, site->any_order);
  snprintf(e->name, sizeof e->name, "%s", algorithm->name);
  e->algorithm.name = e->name;
  return WEFT_OK;
}

void weft_table_append(weft_coll *coll, algorithm_entry *added) {
  algorithm_entry **link = &coll->entries[added->algorithm.collective];
  while (*link) link = &(*link)->next;
  *link = added;
}

weft_status weft_table_fill(weft_coll *coll) {
  for (int id = 0; id < BUILT_INS; id++) {
    weft_algorithm algorithm = algorithm_of(&built_ins[id], coll->constants.ranks);
    algorithm.context = coll;
    algorithm.max_blocks = algorithm.spans_domains ? weft_rail_blocks(&coll->site) : MOST_BLOCKS;
    algorithm_entry *added;
    WEFT_TRY(weft_entry_create(coll, &algorithm, built_ins[id].traits, id, &added));
    weft_table_append(coll, added);
  }
  return WEFT_OK;
}

void weft_table_destroy(weft_coll *coll) {
  for (int c = 0; c < WEFT_COLLECTIVES; c++)
    for (algorithm_entry *e = coll->entries[c], *next; e; e = next) {
      next = e->next;
      if (e->algorithm.release) e->algorithm.release(e->algorithm.context);
      free(e);
    }
}

const algorithm_entry *weft_table_find(const weft_coll *coll, weft_collective collective, const char *name) {
  const algorithm_entry *e = coll->entries[collective];
  while (e && strcasecmp(e->name, name) != 0) e = e->next;
  return e;
}

const weft_algorithm *weft_algorithm_find(const weft_coll *coll, weft_collective collective, const char *name) {
  const algorithm_entry *e =
      coll && name && weft_collective_name(collective) ? weft_table_find(coll, collective, name) : NULL;
  return e ? &e->algorithm : NULL;
}

const char *weft_built_in_name(int id) { return id >= 0 && id < BUILT_INS ? built_ins[id].name : NULL; }

const char *weft_algorithm_name(const weft_coll *coll, weft_collective collective, int index) {
  for (const algorithm_entry *e = coll && weft_collective_name(collective) ? coll->entries[collective] : NULL; e;
       e = e->next)
    if (!e->lacking && !(e->traits & ROW_WISE) && !index--) return e->name;
  return NULL;
}
