/* Allgather and reduce-scatter of parts that differ in length. */
#include "algorithms/collectives/launch/uneven.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/refusal.h"

weft_status weft_parts_read(weft_parts given, int ranks, weft_type type, bool apart, weft_part *parts) {
  WEFT_REQUIRE(given.counts, "an uneven call needs a count for each rank");
  size_t element = weft_type_bytes(type), most = (SIZE_MAX >> 16) / element, end = 0;
  for (int r = 0; r < ranks; r++) {
    size_t offset = given.offsets ? given.offsets[r] : end / element;
    WEFT_REQUIRE(given.counts[r] <= most && offset <= most,
                 "rank %d's part, of %zu from %zu, is more than any memory holds", r, given.counts[r], offset);
    weft_part part = parts[r] = (weft_part){offset * element, given.counts[r] * element};
    for (int other = 0; apart && part.offset < end && other < r; other++)
      WEFT_REQUIRE(!weft_overlap(part.offset, part.bytes, parts[other].offset, parts[other].bytes),
                   "the output's parts for ranks %d and %d overlap; keep them apart", other, r);
    end = MAX(end, part.offset + part.bytes);
  }
  return WEFT_OK;
}

static weft_status check_buffers(const request *asked, int rank) {
  const weft_call *call = &asked->call;
  bool gathers = call->collective == WEFT_ALLGATHER;
  const void *small = gathers ? call->in : call->out, *large = gathers ? call->out : call->in;
  weft_part own = asked->parts[rank];
  WEFT_TRY(weft_check_buffer(small, own.bytes, call->type));
  WEFT_TRY(weft_check_buffer(large, asked->query.bytes, call->type));
  for (int r = 0; r < asked->query.site->ranks; r++) {
    uintptr_t start = (uintptr_t)large + asked->parts[r].offset;
    WEFT_REQUIRE((r == rank && start == (uintptr_t)small) ||
                     !weft_overlap((uintptr_t)small, own.bytes, start, asked->parts[r].bytes),
                 "buffer %p overlaps rank %d's part of %p; make the call in place or keep them apart", small, r, large);
  }
  return WEFT_OK;
}

static weft_status poison_if_failed(const weft_coll *coll, const request *whole, weft_stream stream) {
  bool gathers = whole->call.collective == WEFT_ALLGATHER;
  weft_uneven_task args = {coll->constants};
  args.task.collective = whole->call.collective;
  args.task.how = whole->query.how;
  args.task.in = whole->call.in;
  args.task.keeps_values = gathers;
  args.task.whole_out = whole->call.out;
  args.task.whole_bytes = gathers ? 0 : whole->parts[weft_comm_rank(coll->comm)].bytes;
  for (int first = 0; first < (gathers ? coll->site.ranks : 1); first += WEFT_MAX_DOMAIN) {
    args.task.ranks = MIN(coll->site.ranks - first, WEFT_MAX_DOMAIN);
    args.task.rank = weft_comm_rank(coll->comm) - first;
    memcpy(args.parts, whole->parts + first, args.task.ranks * sizeof *args.parts);
    WEFT_TRY(weft_launch(&weft_poison_if_failed, (weft_shape){1, coll->site.block_threads}, &args, stream));
  }
  return WEFT_OK;
}

typedef struct split_call {
  weft_coll *coll;
  const request *whole;
} split_call;

/* Across domains no launch has room for every rank's part, so each is broadcast or reduced by itself. */
static weft_status request_part(const weft_coll *coll, const request *whole, int rank, request *asked) {
  const weft_call *call = &whole->call;
  weft_part part = whole->parts[rank];
  weft_call single = {WEFT_BROADCAST, call->in, call->out, part.bytes / weft_type_bytes(call->type),
                      call->type,     call->op, rank};
  if (call->collective == WEFT_REDUCE_SCATTER) single.collective = WEFT_REDUCE;
  if (part.bytes && single.collective == WEFT_REDUCE) single.in = (const char *)call->in + part.offset;
  if (part.bytes && single.collective == WEFT_BROADCAST) single.out = (char *)call->out + part.offset;
  WEFT_TRY(weft_request_read(coll, &single, &whole->options, asked));
  asked->part_of_uneven = true;
  asked->query.captured = whole->query.captured;
  return WEFT_OK;
}

static weft_status launch_each_part(void *context, weft_stream stream) {
  weft_coll *coll = ((split_call *)context)->coll;
  const request *whole = ((split_call *)context)->whole;
  for (int r = 0; r < coll->site.ranks; r++) {
    request asked;
    WEFT_TRY(request_part(coll, whole, r, &asked));
    WEFT_TRY(weft_request_launch(coll, &asked, stream));
  }
  return poison_if_failed(coll, whole, stream);
}

static weft_status launch_across_domains(weft_coll *coll, const request *whole, weft_stream stream) {
  for (int r = 0; r < coll->site.ranks; r++) {
    request asked;
    WEFT_TRY(request_part(coll, whole, r, &asked));
    WEFT_TRY(weft_request_choose(coll, &asked, &(choice){0}));
  }
  return weft_coll_enqueue(coll, stream, launch_each_part, &(split_call){coll, whole});
}

static weft_status launch_parts(weft_coll *coll, request *asked, weft_parts given, weft_part *parts,
                                weft_stream stream) {
  int ranks = coll->site.ranks;
  WEFT_TRY(weft_parts_read(given, ranks, asked->call.type, asked->call.collective == WEFT_ALLGATHER, parts));
  asked->parts = parts;
  asked->query.uneven = true;
  for (int r = 0; r < ranks; r++) asked->query.bytes = MAX(asked->query.bytes, parts[r].bytes);
  WEFT_TRY(check_buffers(asked, weft_comm_rank(coll->comm)));
  WEFT_ON_STREAM(&coll->order, stream);
  asked->query.captured = coll->order.capture != 0;
  return coll->site.topology.domains > 1 ? launch_across_domains(coll, asked, stream)
                                         : weft_request_launch(coll, asked, stream);
}

static weft_status call_uneven(weft_coll *coll, weft_call call, weft_parts given, weft_stream stream,
                               const weft_call_options *options) {
  request asked;
  WEFT_TRY(weft_request_read(coll, &call, options, &asked));
  WEFT_TRY(weft_check_factor(&asked));
  WEFT_SCOPED weft_part *parts = calloc(coll->site.ranks, sizeof *parts);
  WEFT_ENSURE(parts, "list a call's parts");
  return launch_parts(coll, &asked, given, parts, stream);
}

weft_status weft_allgatherv(weft_coll *coll, const void *in, void *out, weft_parts out_parts, weft_type type,
                            weft_stream stream, const weft_call_options *options) {
  weft_status status = call_uneven(coll, (weft_call){WEFT_ALLGATHER, in, out, 0, type}, out_parts, stream, options);
  return weft_refuse_if_error(coll, "allgatherv", status, stream);
}

weft_status weft_reduce_scatterv(weft_coll *coll, const void *in, weft_parts in_parts, void *out, weft_type type,
                                 weft_op op, weft_stream stream, const weft_call_options *options) {
  weft_call call = {WEFT_REDUCE_SCATTER, in, out, 0, type, op};
  return weft_refuse_if_error(coll, "reduce_scatterv", call_uneven(coll, call, in_parts, stream, options), stream);
}
