/* The one launcher: check a call, choose its algorithm and grid, order it after the last, and launch. */
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/coll.h"
#include "algorithms/collectives/descriptor.h"

static weft_status choose(const weft_coll *coll, size_t bytes, weft_call_options options, int *index,
                          weft_shape *shape) {
  const resources *have = &coll->have;
  *index = coll->named_algorithm >= 0 ? coll->named_algorithm : weft_cheapest_algorithm(have, bytes);
  if (options.algorithm) WEFT_TRY(weft_algorithm_find(options.algorithm, index));

  const algorithm_row *row = &weft_algorithms[*index];
  int warp = have->warp_size;
  WEFT_REQUIRE(!options.threads ||
                   (options.threads % warp == 0 && options.threads > warp && options.threads <= row->most_threads),
               "threads is %d; %s takes a multiple of %d from %d to %d", options.threads, row->name, warp, 2 * warp,
               row->most_threads);
  WEFT_REQUIRE(options.blocks >= 0, "blocks is %d; give a positive number, or 0 for the default", options.blocks);
  *shape = (weft_shape){.blocks = options.blocks, .threads = options.threads};
  row->shape(row, have, MIN(bytes, row->capacity(have)), shape);
  int limit = weft_block_limit(row, have, shape->threads);
  WEFT_REQUIRE(shape->blocks <= limit,
               "this coll may keep %d blocks of %d threads on the device, not %d; ask for fewer", limit, shape->threads,
               shape->blocks);
  /* A kernel that starts early is resident beside the one before, and both must fit this rank's places. */
  int places_each = howmany(shape->threads, weft_place_threads(row, have->block_threads));
  bool alone = weft_comm_topology(coll->comm)->ranks_per_device == 1;
  shape->early =
      coll->can_start_early && (alone || places_each == 1) && 2 * shape->blocks * places_each <= have->places;
  return WEFT_OK;
}

weft_status weft_allreduce_choice(const weft_coll *coll, size_t bytes, const weft_call_options *given,
                                  weft_call_options *choice) {
  WEFT_REQUIRE(coll && choice, "weft_allreduce_choice needs a coll and a place for the choice");
  int index;
  weft_shape shape;
  weft_call_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_TRY(choose(coll, bytes, options, &index, &shape));
  choice->algorithm = weft_algorithms[index].name;
  choice->blocks = shape.blocks;
  choice->threads = shape.threads;
  return WEFT_OK;
}

static weft_status launch_in_pieces(const weft_coll *coll, const algorithm_row *row, weft_shape shape, launch *args,
                                    weft_stream stream) {
  size_t left = args->whole_bytes, capacity = row->capacity(&coll->have);
  for (;; args->in += capacity, args->out += capacity) {
    args->bytes = MIN(left, capacity);
    if (row->reads_windows) {
      args->call.in = weft_buffer_place(coll->comm, args->in, args->bytes);
      args->call.out = weft_buffer_place(coll->comm, args->out, args->bytes);
    }
    row->divide(&coll->have, shape, args);
    WEFT_TRY(weft_launch(weft_algorithm_kernel(row, args->ranks, weft_is_common(args->how)), shape, args, stream));
    if (!(left -= args->bytes)) return WEFT_OK;
  }
}

/* The capture's chain, or else the one that has lain unused the longest. */
static chain *chain_of_capture(weft_coll *coll, uint64_t capture) {
  chain *oldest = coll->captured;
  for (chain *c = coll->captured; c < coll->captured + OPEN_CAPTURES; c++) {
    if (c->capture == capture) return c;
    if (c->call < oldest->call) oldest = c;
  }
  return oldest;
}

/* Calls share scratch, so they must not overlap. Eager calls follow each other, as do those of one capture. */
static weft_status launch_in_order(weft_coll *coll, const algorithm_row *row, weft_shape shape, launch *args,
                                   weft_stream stream) {
  uint64_t capture;
  WEFT_TRY(weft_stream_capture(stream, &capture));
  chain *last = capture ? chain_of_capture(coll, capture) : &coll->eager;
  bool same_stream = last->stream == stream && pthread_equal(last->thread, pthread_self());
  if (last->call && last->capture == capture && !same_stream) WEFT_TRY(weft_stream_wait(stream, last->event));
  WEFT_TRY(launch_in_pieces(coll, row, shape, args, stream));
  *last = (chain){last->event, stream, pthread_self(), capture, ++coll->calls};
  return weft_event_record(last->event, stream);
}

static weft_status check_buffers(const void *in, const void *out, size_t count, weft_type type, size_t *bytes) {
  size_t element = weft_type_bytes(type);
  uintptr_t from = (uintptr_t)in, to = (uintptr_t)out;
  WEFT_REQUIRE(count <= (SIZE_MAX >> 8) / element, "a count of %zu is more than any memory holds", count);
  *bytes = count * element;
  WEFT_REQUIRE(!count || (in && out), "a buffer is NULL, but the count is %zu", count);
  WEFT_REQUIRE((from | to) % element == 0, "buffers %p and %p must be aligned to their %zu-byte elements", in, out,
               element);
  WEFT_REQUIRE(from == to || MAX(from, to) - MIN(from, to) >= *bytes,
               "buffers %p and %p overlap; make them the same or keep them apart", in, out);
  return WEFT_OK;
}

weft_status weft_allreduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_op op,
                           weft_stream stream, const weft_call_options *given) {
  WEFT_REQUIRE(coll, "weft_allreduce needs a coll");
  weft_call_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  launch args = coll->constants;
  args.how = (weft_reduction){type, op, options.accumulation};
  WEFT_TRY(weft_reduction_check(args.how));
  int index;
  weft_shape shape;
  WEFT_TRY(check_buffers(in, out, count, type, &args.whole_bytes));
  WEFT_TRY(choose(coll, args.whole_bytes, options, &index, &shape));
  WEFT_TRY(weft_comm_status(coll->comm));
  weft_log(WEFT_LOG_DEBUG, "rank %d: allreduce of %zu bytes by %s on %d x %d threads", args.rank, args.whole_bytes,
           weft_algorithms[index].name, shape.blocks, shape.threads);

  args.in = in;
  args.out = args.whole_out = out;
  args.early = shape.early;
  args.call.count = count;
  args.call.form = weft_call_form(args.how, index, shape.blocks, shape.threads);

  weft_device_scope scope;
  WEFT_TRY(weft_device_enter(weft_comm_device(coll->comm), &scope));
  weft_status status = launch_in_order(coll, &weft_algorithms[index], shape, &args, stream);
  weft_device_leave(&scope);
  /* Where the call has already run, as on the CPU target's NULL stream, its failure is known. */
  return status == WEFT_OK ? weft_comm_status(coll->comm) : status;
}
