/* A plan as a row of its coll's table: which calls it serves, and how it shapes and divides a launch. */
#include <string.h>
#include <sys/param.h>
#include <weft/tune.h>

#include "algorithms/plan/loaded.h"

enum {
  LINK_FILLING_BLOCKS = 32, /* more would only take SMs from other kernels */
  ENOUGH_THREADS = 8192,    /* for a step of a bulk plan to keep memory or a link busy */
  USUAL_CHANNELS = 2048,    /* the most that a plan takes on a rank unless it asks for its instances */
};

static bool is_exact_in_any_order(weft_reduction how) {
  return weft_is_integer(how.type) || how.op == WEFT_MIN || how.op == WEFT_MAX;
}

static const char *obstacle(const weft_algorithm *self, const weft_query *query) {
  const loaded_plan *p = self->context;
  weft_reduction how = query->how;
  size_t size = weft_size_of_count(query->collective, WEFT_U8, query->site->ranks, query->bytes);
  if (size < p->public.min_bytes || size > p->public.max_bytes) return "the call is outside the plan's sizes";
  if (!weft_reduces(query->collective)) return NULL;
  if (p->reduces_in_switch && !weft_hardware_reduces(how)) return "a switch lacks that reduction";
  if (how.op == WEFT_PREMULTIPLIED_SUM && (p->has_foreign_terms || query->site->ranks == 1))
    return "the plan has no step that can apply each rank's factor";
  if (how.op == WEFT_AVERAGE && p->keeps_partial_sums && (weft_is_integer(how.type) || weft_is_fp8(how.type)))
    return "the plan keeps partial sums in the call's type, where those of an average would wrap or saturate";
  if (query->site->any_order || is_exact_in_any_order(how)) return NULL;
  if (!p->public.reference) return "the plan rounds otherwise than the reference sum, which needs WEFT_ORDER=any";
  return query->wire == how.type ? NULL
                                 : "the plan does not widen the sums that cross domains, which needs WEFT_ORDER=any";
}

static size_t capacity(const weft_algorithm *self, const weft_query *query) {
  (void)query;
  return ((const loaded_plan *)self->context)->capacity;
}

/* Whoever loads a plan wants it used. Of several, the first that was loaded wins. */
static double cost(const weft_algorithm *self, const weft_query *query) {
  (void)self, (void)query;
  return 0;
}

static size_t slice_of(size_t bytes, size_t cuts) { return roundup(howmany(bytes, cuts), (size_t)WEFT_LINE); }

static int small_block(const weft_site *site) { return MAX(site->block_threads / 2, 2 * site->warp_size); }

/* Small blocks let the next kernel start early, which is worth more than threads unless those are few and busy. */
static void shape(const weft_algorithm *self, const weft_query *query, weft_shape *made) {
  const loaded_plan *p = self->context;
  const file_header *h = p->file.header;
  const weft_site *site = query->site;
  size_t units = slice_of(query->bytes, h->chunks) / (h->by_packets ? 8 : 16), most = p->public.instances;
  size_t threads = most * small_block(site);
  bool is_busy = h->by_packets ? units > 4 * threads : threads < ENOUGH_THREADS && units * site->ranks >= 128 * threads;
  bool is_large = is_busy && (int)(most * h->blocks) <= weft_algorithm_block_limit(self, site, site->block_threads);
  if (!made->threads) made->threads = (int)h->threads ?: is_large ? site->block_threads : small_block(site);
  most = MIN(most, (size_t)weft_algorithm_block_limit(self, site, made->threads) / h->blocks);
  size_t instances = made->blocks ? made->blocks / h->blocks : h->instances ?: howmany(units, (size_t)made->threads - site->warp_size);
  if (!made->blocks && !h->instances) most = MIN(most, site->resident_blocks / h->blocks);
  made->blocks = (int)(MAX(1, MIN(instances, most)) * h->blocks);
}

static chunking cut(const plan_arguments *a, size_t bytes, size_t instances) {
  size_t chunk = slice_of(bytes, a->chunks), share = slice_of(chunk, instances);
  return (chunking){bytes, chunk, share, a->piece_bytes ? (uint32_t)MAX(1, howmany(share, a->piece_bytes)) : 1};
}

static bool is_in_place(const weft_task *task, int rank) {
  size_t own_part = rank * task->stride;
  return (uintptr_t)task->in + weft_in_has_parts(task->collective) * own_part ==
         (uintptr_t)task->out + weft_out_has_parts(task->collective) * own_part;
}

/* Shadows, scratch and the buffers that a handshake offers are always aligned. */
static void note_alignment(const weft_task *task, bool by_packets, plan_arguments *a) {
  size_t unit = by_packets ? 8 : 16;
  bool in = ((uintptr_t)task->in | weft_in_has_parts(task->collective) * task->stride) % unit == 0;
  bool out = ((uintptr_t)task->out | weft_out_has_parts(task->collective) * task->stride) % unit == 0;
  a->aligned[false] = in && out;
  a->aligned[true] = (in || a->shadows[BUFFER_INPUT]) && (out || a->shadows[BUFFER_OUTPUT]);
}

static void divide(const weft_algorithm *self, const weft_query *query, weft_shape grid, weft_task *task) {
  (void)query;
  const loaded_plan *p = self->context;
  plan_arguments *a = &((plan_task *)task)->plan;
  size_t instances = grid.blocks / a->blocks, rounds = MAX(1, howmany(task->bytes, p->round_bytes));
  a->whole = cut(a, task->bytes, instances);
  a->round = rounds == 1 ? a->whole : cut(a, slice_of(task->bytes, rounds), instances);

  /* Only this rank knows how its call is placed. If peers must stage too, the handshake tells them. */
  bool suits = p->file.header->placements & (is_in_place(task, p->rank) ? IN_PLACE : OUT_OF_PLACE);
  if (!suits && a->shakes_hands) task->call.in = task->call.out = WEFT_OUT_OF_REACH;
  bool input_is_written = p->buffers[BUFFER_INPUT].written_by_peers && task->call.in > WEFT_NOT_NEEDED;
  if (input_is_written && !weft_window_revocable(p->comm, task->call.in)) task->call.in = WEFT_OUT_OF_REACH;
  a->staged = p->arguments.staged || !suits;
  note_alignment(task, p->file.header->by_packets, a);
}

weft_algorithm weft_plan_algorithm(loaded_plan *p, bool only_when_named) {
  const plan_arguments *a = &p->arguments;
  const weft_kernel *special = p->file.header->by_packets ? &weft_plan_by_packets : &weft_plan_in_bulk;
  if (p->has_proxy || a->switched || p->exceeds_protocol) special = &weft_plan_in_full;
  return (weft_algorithm){sizeof(weft_algorithm),
                          p->name,
                          p->public.collective,
                          weft_reduces(p->public.collective) ? &weft_plan_in_full : special,
                          sizeof *a,
                          .common_kernel = special,
                          .max_threads = MOST_PLAN_THREADS,
                          .spans_domains = a->spans_domains,
                          .reads_inputs = a->shakes_hands && p->buffers[BUFFER_INPUT].by_peers,
                          .writes_outputs = a->shakes_hands && p->buffers[BUFFER_OUTPUT].by_peers,
                          .context = p,
                          .obstacle = obstacle,
                          .capacity = capacity,
                          .cost = only_when_named ? NULL : cost,
                          .shape = shape,
                          .divide = divide,
                          .extra = a,
                          .release = weft_plan_release};
}

weft_status weft_plan_load_kernels(const weft_site *site, int *resident_blocks) {
  const weft_kernel *kernels[] = {&weft_plan_by_packets, &weft_plan_in_bulk, &weft_plan_in_full};
  *resident_blocks = INT_MAX;
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    weft_kernel_info info;
    WEFT_TRY(weft_kernel_load(kernels[i], MOST_PLAN_THREADS, &info));
    *resident_blocks = MIN(*resident_blocks, info.resident_blocks / site->topology.ranks_per_device);
  }
  return WEFT_OK;
}

static size_t most_channels_of_a_rank(const loaded_plan *p) {
  const file_header *h = p->file.header;
  uint32_t counts[h->ranks], most = 1;
  memset(counts, 0, sizeof counts);
  for (uint32_t i = 0; i < h->channels; i++)
    for (int end = 0; end < 2; end++) {
      uint32_t count = counts[p->file.channels[i].ends[end].rank] += p->channels_used[i];
      most = MAX(most, count);
    }
  return most;
}

weft_status weft_plan_choose_instances(loaded_plan *p, const weft_site *site, int resident_blocks) {
  const file_header *h = p->file.header;
  int threads = (int)h->threads, least = (int)(MAX(1, h->instances) * h->blocks);
  if (threads && (threads % site->warp_size || threads <= site->warp_size))
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "plan %s has blocks of %d threads, and this device needs two or more warps of %d", p->name,
                      threads, site->warp_size);
  weft_algorithm row = {.max_threads = MOST_PLAN_THREADS, .max_blocks = resident_blocks};
  int limit = weft_algorithm_block_limit(&row, site, threads ?: small_block(site));
  if (least > limit)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "plan %s has %d blocks that wait for each other, and only %d are sure to be resident; "
                      "give it fewer blocks, instances or threads, or raise WEFT_MAX_BLOCKS if that is set",
                      p->name, least, limit);
  int useful = weft_algorithm_block_limit(&row, site, threads ?: site->block_threads);
  if (site->topology.link != WEFT_LINK_LOCAL) useful = MIN(useful, LINK_FILLING_BLOCKS);
  p->public.instances =
      (int)(h->instances ?: MAX(1, MIN(useful / h->blocks, USUAL_CHANNELS / most_channels_of_a_rank(p))));
  return WEFT_OK;
}

const weft_plan *weft_plan_find(const weft_coll *coll, weft_collective collective, const char *name) {
  const weft_algorithm *row = weft_algorithm_find(coll, collective, name);
  return row && row->release == weft_plan_release ? &((const loaded_plan *)row->context)->public : NULL;
}

const char *weft_plan_tag(const weft_plan *plan, const char *key) {
  if (!plan || !key) return NULL;
  const plan_file *file = &((const loaded_plan *)plan)->file;
  for (const char *at = file->tags, *value; at < file->tags + file->header->tag_bytes; at = value + strlen(value) + 1) {
    value = at + strlen(at) + 1;
    if (!strcmp(at, key)) return value;
  }
  return NULL;
}
