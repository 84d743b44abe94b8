/* A group of collectives: which of its calls share a launch, and how that launch is laid out. Where a group is cut may
 * depend on this rank's buffers, since the kernel finds out whether the ranks have cut alike. */
#include "algorithms/collectives/launch/group.h"

#include <string.h>
#include <sys/param.h>
#include <weft/journal.h>
#include <weft/support.h>
#include <weft/trace.h>

#include "algorithms/collectives/kernels/group.h"
#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/descriptor.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/refusal.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/select/table.h"

_Static_assert(sizeof(group_task) <= WEFT_MAX_ARGUMENT_BYTES, "a group must fit a kernel's argument");

static const weft_kernel *kernel_of(bool packets, int ranks) {
  static const weft_kernel *const kernels[2][4] = {ALL(weft_group_staged), ALL(weft_group_packets)};
  return weft_kernel_for(kernels[packets], ranks);
}

weft_status weft_group_load(int ranks, int threads) {
  WEFT_TRY(weft_kernel_load(kernel_of(true, ranks), threads, NULL));
  return weft_kernel_load(kernel_of(false, ranks), threads, NULL);
}

typedef struct range {
  uintptr_t start, end;
} range;

/* Buffers, and the least range that holds them all. Most groups' buffers follow each other, and so lie outside that. */
typedef struct buffers {
  range each[MOST_GROUPED_CALLS], all;
} buffers;

static range range_of(const void *buffer, size_t bytes) {
  return buffer && bytes ? (range){(uintptr_t)buffer, (uintptr_t)buffer + bytes} : (range){UINTPTR_MAX, 0};
}

static bool meet(range a, range b) { return (a.start < b.end) & (b.start < a.end); }

static bool meets_any(const buffers *list, int count, range r) {
  bool met = false;
  if (meet(list->all, r))
    for (int i = 0; i < count; i++) met |= meet(list->each[i], r);
  return met;
}

static void add_buffer(buffers *list, int index, range r) {
  list->each[index] = r;
  list->all = index ? (range){MIN(list->all.start, r.start), MAX(list->all.end, r.end)} : r;
}

/* The calls of one launch, as they are gathered. */
typedef struct batch {
  weft_coll *coll;
  weft_call_options options;
  buffers read, written;
  size_t staged_bytes; /* no less than the calls' inboxes take as raw data */
  weft_query query;    /* of the latest call that an algorithm was chosen for */
  choice chosen;
  int shots;
  bool packets;
  weft_shape shape;
  group_task args;
} batch;

/* How many shots of packets a call takes alone, or 0 if it goes in a way that a group's kernel cannot take part in. */
static int shots_alone(const algorithm_entry *e, const weft_query *query) {
  if (e->id >= FIRST_OWN_ID || query->bytes > weft_entry_capacity(e, query)) return 0;
  if (!strcmp(e->name, "one_shot") || !strcmp(e->name, "switch_packets")) return 1;
  if (!strcmp(e->name, "pull_packets")) return 1 + weft_falls_back_on_two_shots(query);
  return strcmp(e->name, "two_shot") ? 0 : 2;
}

/* Choosing is most of the host's work for a call, and neighbours are often alike. A selector sees every call. */
static bool choose(batch *b, const request *asked) {
  const weft_query *query = &asked->query;
  if (b->args.count && !b->coll->selector && query->collective == b->query.collective &&
      query->bytes == b->query.bytes && query->how.type == b->query.how.type && query->how.op == b->query.how.op)
    return true;
  if (weft_request_choose(b->coll, asked, &b->chosen) != WEFT_OK) return false;
  b->query = *query;
  return (b->shots = shots_alone(b->chosen.entry, query));
}

/* A turn has one factor or none. It is read at the start, while other blocks may be writing their outputs. */
static bool take_factor(weft_task *task, bool is_first, const request *asked, range out) {
  weft_reduction how = asked->query.how;
  bool premultiplied = how.op == WEFT_PREMULTIPLIED_SUM;
  if (is_first) task->premultiplied = premultiplied, task->how.type = how.type;
  if (!premultiplied || !task->premultiplied) return premultiplied == task->premultiplied;
  if (how.type != task->how.type || weft_check_factor(asked) != WEFT_OK) return false;
  task->factor = 0;
  task->factor_at = asked->options.factor_on_device ? asked->options.factor : NULL;
  if (!asked->options.factor_on_device) memcpy(&task->factor, asked->options.factor, weft_type_bytes(how.type));
  return !meet(range_of(task->factor_at, weft_type_bytes(how.type)), out);
}

/* Returns false if the call cannot join the batch. One that is wrong is refused when it is made alone. */
static bool add_call(batch *b, const weft_call *call, const weft_call_options *options) {
  const weft_site *site = &b->coll->site;
  group_task *g = &b->args;
  request asked;
  if (weft_request_read(b->coll, call, options, &asked) != WEFT_OK ||
      weft_check_buffers(&asked, g->task.rank) != WEFT_OK)
    return false;
  asked.query.captured = b->coll->order.capture != 0;
  weft_collective c = asked.call.collective;
  weft_reduction how = asked.query.how;
  size_t bytes = asked.query.bytes, whole = bytes * site->ranks;
  range in = range_of(asked.call.in, weft_in_has_parts(c) ? whole : bytes);
  range out = range_of(asked.call.out, weft_out_has_parts(c) ? whole : bytes);
  bool depends = g->count && (meets_any(&b->written, g->count, in) || meets_any(&b->written, g->count, out) ||
                              meets_any(&b->read, g->count, out));
  if (depends || c == WEFT_BARRIER || !take_factor(&g->task, !g->count, &asked, out) || !choose(b, &asked))
    return false;
  b->staged_bytes += MAX(c == WEFT_ALLREDUCE && g->count ? 0 : whole, 2 * bytes) + (size_t)2 * site->ranks * WEFT_LINE;
  if (b->staged_bytes > site->staging_bytes) return false;

  add_buffer(&b->read, g->count, in);
  add_buffer(&b->written, g->count, out);
  weft_descriptor alone = weft_call_descriptor(&asked, b->chosen);
  g->calls[g->count] = (grouped_call){asked.call.in,
                                      asked.call.out,
                                      alone.form,
                                      (uint32_t)bytes,
                                      .collective = c,
                                      .type = how.type,
                                      .op = how.op,
                                      .root = asked.call.root,
                                      .common = weft_is_common(how),
                                      .two_shots_alone = b->shots == 2};
  if (!g->count++) g->task.call = alone;
  return true;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 32;
}

/* It is never what a call that is made alone has in that word of its descriptor. */
static uint64_t hash_of(const group_task *g) {
  uint64_t hash = WEFT_HASH_START;
  for (const grouped_call *call = g->calls; call < g->calls + g->count; call++)
    hash = mix(mix(hash, call->bytes), call->form);
  return hash | WEFT_GROUP_HASH;
}

/* Returns the bytes of data that all the inboxes take. */
static size_t lay_out(batch *b, bool two_shots) {
  group_task *g = &b->args;
  uint32_t ranks = g->task.ranks, grain = b->coll->site.warp_size * group_unit(b->packets);
  size_t inboxes = 0;
  g->starts[0] = 0;
  g->two_shots = g->gathers = false;
  for (int i = 0; i < g->count; i++) {
    grouped_call *call = &g->calls[i];
    call->two_shots = i ? two_shots && call->collective == WEFT_ALLREDUCE : call->two_shots_alone;
    call->slice = (uint32_t)weft_slice_of(call->bytes, call->two_shots ? ranks : 1);
    call->inboxes = (uint32_t)inboxes;
    inboxes += (size_t)(call->two_shots ? 2 : 1) * ranks * call->slice;
    g->starts[i + 1] = g->starts[i] + roundup(call->slice, grain);
    g->two_shots |= call->two_shots;
    g->gathers |= call->two_shots || !weft_reduces(call->collective);
  }
  return inboxes;
}

/* What the model says of one call with the bytes of them all, by packets or by raw data. */
static double time_of(const weft_algorithm *rules, const weft_site *site, weft_collective c, size_t bytes) {
  return rules->cost(&(weft_algorithm){.collective = c}, &(weft_query){site, c, bytes, .memory = WEFT_MEMORY_PLAIN});
}

static void choose_schedule(batch *b) {
  const weft_site *site = &b->coll->site;
  size_t allreduced = 0, others = 0;
  for (const grouped_call *call = b->args.calls; call < b->args.calls + b->args.count; call++)
    *(call->collective == WEFT_ALLREDUCE ? &allreduced : &others) += call->bytes;
  double one = time_of(&weft_one_shot_rules, site, WEFT_ALLREDUCE, allreduced);
  double two = time_of(&weft_two_shot_rules, site, WEFT_ALLREDUCE, allreduced);
  bool two_shots = site->ranks > 2 && two < one;
  double by_packets = (two_shots ? two : one) + time_of(&weft_one_shot_rules, site, WEFT_ALLGATHER, others);
  double staged = MAX(time_of(&weft_bulk_rules, site, WEFT_ALLREDUCE, allreduced),
                      time_of(&weft_bulk_rules, site, WEFT_ALLGATHER, others));
  b->packets = by_packets - weft_hop_time(site) <= staged; /* the first hop is counted twice */
  b->packets = b->packets && 2 * lay_out(b, two_shots) <= site->packet_area_bytes;
  if (!b->packets) lay_out(b, site->ranks > 2);
}

/* Whether every call takes the data path's shortest loops, as far as all ranks can tell. */
static bool is_usual(const group_task *g) {
  bool usual = kernel_of(false, g->task.ranks) != &weft_group_staged_any;
  for (const grouped_call *call = g->calls; call < g->calls + g->count; call++)
    usual &= (call->common || !weft_reduces(call->collective)) && call->bytes % group_unit(false) == 0;
  return usual;
}

/* The grid of one call with as many units. Other loops have fewer loads under way, and so need more threads. */
static weft_status choose_grid(batch *b) {
  weft_query query = {&b->coll->site, WEFT_ALLGATHER, b->args.starts[b->args.count], {WEFT_U8}, .wire = WEFT_U8};
  if (!b->packets && !is_usual(&b->args)) query.bytes *= 4;
  weft_call_options grid = {sizeof grid, b->packets ? "one_shot" : "staged", b->options.blocks, b->options.threads};
  choice made;
  WEFT_TRY(weft_choose(b->coll, &query, &grid, &made));
  b->shape = made.shape;
  return WEFT_OK;
}

static weft_status launch(void *context, weft_stream stream) {
  batch *b = context;
  const group_task *g = &b->args;
  WEFT_TRY(weft_launch(kernel_of(b->packets, g->task.ranks), b->shape, g, stream));
  uint64_t count = g->task.call.count | (uint64_t)(g->count - 1) << GROUP_COUNT_SHIFT;
  weft_journal_launched(b->coll->comm, &b->coll->journal, count, g->task.call.form, stream);
  return WEFT_OK;
}

static weft_status launch_batch(batch *b, weft_stream stream) {
  weft_coll *coll = b->coll;
  WEFT_RANGE(coll->comm, "group");
  b->args.task.call.out = hash_of(&b->args);
  b->args.task.early = b->shape.early;
  weft_log(WEFT_LOG_DEBUG, "rank %d: group of %d calls, %s, on %d x %d threads", b->args.task.rank, b->args.count,
           b->packets ? "by packets" : "staged", b->shape.blocks, b->shape.threads);
  return weft_coll_enqueue(coll, stream, launch, b);
}

static weft_call_options options_of(const batch *b, int index) {
  weft_call_options options = b->options;
  if (options.type_tags) options.type_tags = options.type_tags[index] ? &options.type_tags[index] : NULL;
  return options;
}

/* Makes as many calls from number `*next` on as can share a launch, or else one, and counts them. */
static weft_status call_some(batch *b, const weft_call *calls, int count, int *next, weft_stream stream) {
  WEFT_ON_STREAM(&b->coll->order, stream);
  weft_call_options options;
  b->args.count = 0;
  b->staged_bytes = 0;
  for (int i = *next; i < count && i < *next + MOST_GROUPED_CALLS && *next + 1 < count; i++) {
    options = options_of(b, i);
    if (!add_call(b, &calls[i], &options)) break;
  }
  if (b->args.count > 1) {
    choose_schedule(b);
    if (choose_grid(b) == WEFT_OK) return *next += b->args.count, launch_batch(b, stream);
  }
  options = options_of(b, *next);
  return weft_coll_call(b->coll, &calls[(*next)++], stream, &options);
}

weft_status weft_coll_group(weft_coll *coll, const weft_call *calls, int count, weft_stream stream,
                            const weft_call_options *options) {
  WEFT_REQUIRE(coll, "weft_coll_group needs a coll");
  if (count < 0 || (count && !calls))
    return weft_refuse_if_error(coll, NULL, WEFT_ERROR(WEFT_INVALID, "a group needs its calls, and a count from 0"),
                                stream);
  batch b; /* not cleared, since most of it is room for calls */
  b.coll = coll;
  b.args.task = coll->constants;
  weft_status status = weft_options_read(options, &b.options, sizeof b.options);
  b.options.size = sizeof b.options;
  b.args.task.how.accumulation = b.options.accumulation;
  int next = 0;
  while (status == WEFT_OK && next < count) status = call_some(&b, calls, count, &next, stream);
  if (status != WEFT_OK && next && count > 1 && !weft_library_has_failed(coll->comm))
    weft_set_last_error("call %d of the group: %s", next - 1, weft_last_error());
  for (; next < count; next++) weft_refuse_if_error(coll, weft_collective_name(calls[next].collective), status, stream);
  return status;
}
