/* Loading a plan: everything that a call of it must not do. Ranks vote after each stage that can fail on one alone. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "algorithms/plan/loaded.h"

enum { DEFAULT_SCRATCH = 64 << 20, LEAST_SCRATCH = 4 << 10, MOST_SCRATCH = 1 << 30 };

/* What each rank brings to the table. */
typedef struct offer {
  char name[PLAN_NAME_BYTES];
  uint64_t checksum;
  int64_t scratch_bytes, only_when_named, resident_blocks;
} offer;

typedef struct loading {
  weft_coll *coll;
  loaded_plan *plan;
  weft_stream stream;
  offer mine, *all;
} loading;

static weft_status read_options(const weft_plan_options *given, const char *own_name, offer *mine) {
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
  l->all = calloc(weft_comm_ranks(comm), sizeof *l->all);
  if (!p || !l->all) return out_of_memory();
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
  return weft_stream_create(&l->stream);
}

static weft_status compare(loading *l, int *resident_blocks) {
  weft_comm *comm = l->plan->comm;
  const offer *all = l->all;
  WEFT_TRY(weft_bootstrap_allgather(weft_comm_bootstrap(comm), &l->mine, l->all, sizeof l->mine));
  *resident_blocks = (int)all->resident_blocks;
  for (int r = 1; r < weft_comm_ranks(comm); r++) {
    if (memcmp(&all[r], all, offsetof(offer, resident_blocks)) != 0)
      return WEFT_ERROR(
          WEFT_MISMATCH,
          "ranks 0 and %d load different plans, or with different options: %.31s with checksum %016lx, and "
          "%.31s with %016lx; give every rank the same",
          r, all->name, all->checksum, all[r].name, all[r].checksum);
    *resident_blocks = (int)MIN(*resident_blocks, all[r].resident_blocks);
  }
  return WEFT_OK;
}

static weft_status fit(loading *l, int resident_blocks) {
  const weft_site *site = weft_coll_site(l->coll);
  WEFT_TRY(weft_plan_survey(l->plan, site));
  WEFT_TRY(weft_plan_settle_instances(l->plan, site, resident_blocks));
  return weft_plan_lay_out(l->plan, (size_t)l->mine.scratch_bytes);
}

/* The window for the proxy may lie in host memory, which ranks of other machines cannot address. */
static weft_status check_reach(const loaded_plan *p) {
  bool shared = false;
  for (uint32_t i = 0; i < FIRST_SCRATCH + p->file.header->scratches; i++)
    shared |= p->buffers[i].by_proxy && p->buffers[i].by_peers;
  for (int r = 0; shared && r < weft_comm_ranks(p->comm); r++)
    if (p->members[r] != NO_MEMBER && !weft_window_span(p->windows[FAR], r).base)
      return WEFT_ERROR(
          WEFT_UNSUPPORTED,
          "plan %s has a buffer that both the proxy and peers use, which lies in host memory, and rank %d "
          "is on another machine; give each a buffer of its own",
          p->name, r);
  return WEFT_OK;
}

static weft_status agree(const loading *l, weft_status mine) {
  return weft_bootstrap_agree(weft_comm_bootstrap(weft_coll_comm(l->coll)), mine) ?: mine;
}

static weft_status set_up(loading *l, weft_status prepared) {
  loaded_plan *p = l->plan;
  int resident_blocks;
  WEFT_TRY(agree(l, prepared));
  WEFT_TRY(compare(l, &resident_blocks));
  WEFT_TRY(agree(l, fit(l, resident_blocks)));
  WEFT_TRY(weft_window_alloc(p->comm, p->window_bytes[NEAR], &p->windows[NEAR]));
  __auto_type for_network = p->far_on_host ? weft_window_alloc_host : weft_window_alloc_network;
  if (p->has_proxy)
    WEFT_TRY((p->has_network ? for_network : weft_window_alloc)(p->comm, p->window_bytes[FAR], &p->windows[FAR]));
  if (p->has_network) WEFT_TRY(agree(l, check_reach(p)));
  if (p->has_network && p->arguments.spans_domains)
    WEFT_TRY(weft_window_alloc_host(p->comm, p->file.header->ranks * sizeof(letters), &p->post));
  WEFT_TRY(weft_plan_connect(p, l->stream));
  WEFT_TRY(agree(l, weft_plan_write_pages(p, l->stream)));
  weft_algorithm row = weft_plan_row(p, l->mine.only_when_named);
  return weft_algorithm_register(l->coll, &row);
}

/* A rank that could not fetch its file still comes to the vote. */
static weft_status load(weft_coll *coll, weft_status fetched, const char *path, const void *data, size_t bytes,
                        const weft_plan_options *options) {
  loading l = {coll};
  weft_device_scope scope;
  weft_status entered = fetched ?: weft_device_enter(weft_comm_device(weft_coll_comm(coll)), &scope);
  weft_status prepared = entered ?: prepare_locally(&l, data, bytes, options);
  if (path && fetched == WEFT_OK && prepared != WEFT_OK) weft_set_last_error("%s: %s", path, weft_last_error());
  weft_status status = set_up(&l, prepared);
  if (status != WEFT_OK) weft_plan_release(l.plan);
  weft_stream_destroy(l.stream);
  if (entered == WEFT_OK) weft_device_leave(&scope);
  free(l.all);
  return status;
}

weft_status weft_plan_load(weft_coll *coll, const void *data, size_t bytes, const weft_plan_options *options) {
  WEFT_REQUIRE(coll, "weft_plan_load needs a coll");
  return load(coll, WEFT_OK, NULL, data, bytes, options);
}

weft_status weft_plan_load_file(weft_coll *coll, const char *path, const weft_plan_options *options) {
  WEFT_REQUIRE(coll, "weft_plan_load_file needs a coll");
  void *data = NULL;
  size_t bytes = 0;
  weft_status fetched = weft_plan_fetch(path, &data, &bytes);
  weft_status status = load(coll, fetched, path, data, bytes, options);
  free(data);
  return status;
}
