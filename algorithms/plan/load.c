/* Loading a plan: everything that a call of it must not do. Ranks vote after each stage that can fail on one alone. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "algorithms/common/create.h"
#include "algorithms/plan/loaded.h"

enum { DEFAULT_SCRATCH = 64 << 20, LEAST_SCRATCH = 4 << 10, MOST_SCRATCH = 1 << 30 };

/* All but the last must be the same on every rank. */
typedef struct rank_config {
  char name[PLAN_NAME_BYTES];
  uint64_t checksum;
  int64_t scratch_bytes, only_when_named, resident_blocks;
} rank_config;

typedef struct loading {
  weft_coll *coll;
  loaded_plan *plan;
  weft_creation *creation;
  rank_config mine;
} loading;

static weft_status read_options(const weft_plan_options *given, const char *own_name, rank_config *mine) {
  weft_plan_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  const char *name = options.name ?: own_name;
  WEFT_REQUIRE(strlen(name) < sizeof mine->name, "a plan's name has up to %d characters", PLAN_NAME_BYTES - 1);
  WEFT_REQUIRE(
      !options.scratch_bytes || (options.scratch_bytes >= LEAST_SCRATCH && options.scratch_bytes <= MOST_SCRATCH),
      "scratch_bytes is %zu; give from 4 KiB to 1 GiB", options.scratch_bytes);
  memcpy(mine->name, name, strlen(name) + 1);
  mine->only_when_named = options.only_when_named;
  mine->scratch_bytes = (int64_t)options.scratch_bytes ?: DEFAULT_SCRATCH;
  if (options.scratch_bytes) return WEFT_OK;
  return weft_setting_number("WEFT_PLAN_SCRATCH_BYTES", LEAST_SCRATCH, MOST_SCRATCH, &mine->scratch_bytes);
}

static weft_status prepare_locally(loading *l, const void *data, size_t bytes, const weft_plan_options *options) {
  weft_comm *comm = weft_coll_comm(l->coll);
  loaded_plan *p = l->plan = calloc(1, sizeof *p);
  WEFT_ENSURE(p, "load a plan");
  WEFT_TRY(weft_plan_read(data, bytes, &p->file));
  const file_header *h = p->file.header;
  WEFT_TRY(read_options(options, h->name, &l->mine));
  memcpy(p->name, l->mine.name, sizeof p->name);
  p->public = (weft_plan){p->name, h->collective, (int)h->blocks, .min_bytes = h->min_bytes, .max_bytes = h->max_bytes};
  p->comm = comm;
  p->rank = weft_comm_rank(comm);
  int resident_blocks;
  WEFT_TRY(weft_plan_load_kernels(weft_coll_site(l->coll), &resident_blocks));
  l->mine.checksum = h->checksum;
  l->mine.resident_blocks = resident_blocks;
  return weft_stream_create(&l->creation->stream);
}

static weft_status compare(const weft_creation *creation, int *resident_blocks) {
  const rank_config *all = creation->configs;
  int odd = weft_creation_odd_rank(creation, offsetof(rank_config, resident_blocks));
  if (odd)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "ranks 0 and %d load different plans, or with different options: %.31s with checksum %016lx, and "
                      "%.31s with %016lx; give every rank the same",
                      odd, all->name, all->checksum, all[odd].name, all[odd].checksum);
  *resident_blocks = (int)all->resident_blocks;
  for (int r = 1; r < weft_comm_ranks(creation->comm); r++)
    *resident_blocks = (int)MIN(*resident_blocks, all[r].resident_blocks);
  return WEFT_OK;
}

static weft_status fit(loading *l, int resident_blocks) {
  const weft_site *site = weft_coll_site(l->coll);
  WEFT_TRY(weft_plan_find_requirements(l->plan, site));
  WEFT_TRY(weft_plan_choose_instances(l->plan, site, resident_blocks));
  return weft_plan_lay_out(l->plan, (size_t)l->mine.scratch_bytes);
}

/* The window for the proxy may lie in host memory, which ranks of other machines cannot address. */
static weft_status check_reach(const loaded_plan *p) {
  bool shared = false;
  for (uint32_t i = 0; i < FIRST_SCRATCH + p->file.header->scratches; i++)
    shared |= p->buffers[i].by_proxy && p->buffers[i].by_peers;
  for (int r = 0; shared && r < weft_comm_ranks(p->comm); r++)
    if (p->members[r] != NO_MEMBER && !weft_window_span(p->windows[PROXY_WINDOW], r).base)
      return WEFT_ERROR(
          WEFT_UNSUPPORTED,
          "plan %s has a buffer that both the proxy and peers use, which lies in host memory, and rank %d "
          "is on another machine; give each a buffer of its own",
          p->name, r);
  return WEFT_OK;
}

static weft_status set_up(loading *l, weft_status prepared) {
  loaded_plan *p = l->plan;
  int resident_blocks;
  weft_bootstrap *bootstrap = weft_comm_bootstrap(l->creation->comm);
  WEFT_TRY(weft_creation_gather(l->creation, prepared, &l->mine));
  WEFT_TRY(compare(l->creation, &resident_blocks));
  WEFT_TRY(weft_vote(bootstrap, fit(l, resident_blocks)));
  WEFT_TRY(weft_window_alloc(p->comm, p->window_bytes[DOMAIN_WINDOW], &p->windows[DOMAIN_WINDOW]));
  __auto_type for_network = p->proxy_window_on_host ? weft_window_alloc_host : weft_window_alloc_network;
  if (p->has_proxy)
    WEFT_TRY((p->has_network ? for_network : weft_window_alloc)(p->comm, p->window_bytes[PROXY_WINDOW],
                                                                &p->windows[PROXY_WINDOW]));
  if (p->has_network) WEFT_TRY(weft_vote(bootstrap, check_reach(p)));
  if (p->has_network && p->arguments.spans_domains)
    WEFT_TRY(weft_window_alloc_host(p->comm, p->file.header->ranks * sizeof(call_descriptors), &p->descriptor_window));
  for (int w = 0; w < WINDOWS; w++) weft_library_keep_window(p->windows[w]);
  weft_library_keep_window(p->descriptor_window);
  WEFT_TRY(weft_plan_connect(p, l->creation->stream));
  WEFT_TRY(weft_vote(bootstrap, weft_plan_lower(p, l->creation->stream)));
  weft_algorithm algorithm = weft_plan_algorithm(p, l->mine.only_when_named);
  return weft_algorithm_register(l->coll, &algorithm);
}

/* A rank that could not fetch its file still comes to the vote. */
static weft_status load(weft_coll *coll, weft_status fetched, const char *path, const void *data, size_t bytes,
                        const weft_plan_options *options) {
  WEFT_CREATION(creation, weft_coll_comm(coll), rank_config);
  loading l = {coll, .creation = &creation};
  weft_status prepared = fetched ?: creation.status ?: prepare_locally(&l, data, bytes, options);
  if (path && fetched == WEFT_OK && prepared != WEFT_OK) weft_set_last_error("%s: %s", path, weft_last_error());
  weft_status status = set_up(&l, prepared);
  if (status != WEFT_OK) weft_plan_release(l.plan);
  return status;
}

weft_status weft_plan_load(weft_coll *coll, const void *data, size_t bytes, const weft_plan_options *options) {
  WEFT_REQUIRE(coll, "weft_plan_load needs a coll");
  return load(coll, WEFT_OK, NULL, data, bytes, options);
}

weft_status weft_plan_load_file(weft_coll *coll, const char *path, const weft_plan_options *options) {
  WEFT_REQUIRE(coll, "weft_plan_load_file needs a coll");
  WEFT_SCOPED void *data = NULL;
  size_t bytes = 0;
  weft_status fetched = weft_plan_fetch(path, &data, &bytes);
  return load(coll, fetched, path, data, bytes, options);
}
