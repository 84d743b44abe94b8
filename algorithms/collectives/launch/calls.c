/* The collectives as programs call them, and the checks of their arguments. */
#include "algorithms/collectives/launch/calls.h"

#include <weft/support.h>

#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/refusal.h"
#include "algorithms/collectives/select/choice.h"

/* A domain's sum crosses undivided, and in f16 or an integer's own type it could overflow where the average does not.
 */
static weft_type wire_of(weft_reduction how, bool f32_wire) {
  if (weft_is_integer(how.type) && how.op == WEFT_AVERAGE) {
    if (weft_type_bytes(how.type) == 1) return how.type == WEFT_I8 ? WEFT_I32 : WEFT_U32;
    return weft_is_signed_integer(how.type) ? WEFT_I64 : WEFT_U64;
  }
  if (!weft_is_fp8(how.type) && !weft_is_16_bit_float(how.type)) return how.type;
  if (f32_wire || (how.type == WEFT_F16 && how.op == WEFT_AVERAGE)) return WEFT_F32;
  return weft_is_fp8(how.type) ? WEFT_BF16 : how.type;
}

const char *weft_memory_kind_name(weft_memory_kind memory) {
  static const char *const names[] = {"unknown", "plain", "registered", "windows"};
  return (unsigned)memory < sizeof names / sizeof *names ? names[memory] : NULL;
}

weft_status weft_check_memory_kind(weft_memory_kind memory) {
  WEFT_REQUIRE(weft_memory_kind_name(memory), "%d is not a weft_memory_kind", memory);
  return WEFT_OK;
}

weft_status weft_check_own_tag(const weft_call_options *options, weft_type type, bool reduces) {
  WEFT_REQUIRE(!options->type_tags || (*options->type_tags >= WEFT_OWN_TAGS && type == WEFT_U8 && !reduces),
               "a collective takes a type tag only from %d on, and only to move u8; leave type_tags out",
               WEFT_OWN_TAGS);
  return WEFT_OK;
}

weft_status weft_request_read(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                              request *asked) {
  WEFT_REQUIRE(coll && call, "a collective needs a coll and its arguments");
  WEFT_REQUIRE(weft_collective_name(call->collective), "%d is not a weft_collective", call->collective);
  *asked = (request){*call};
  WEFT_TRY(weft_options_read(options, &asked->options, sizeof asked->options));
  asked->options.size = sizeof asked->options; /* so that they can be passed on */
  WEFT_TRY(weft_check_memory_kind(asked->options.memory));
  weft_call *kept = &asked->call;
  weft_collective c = call->collective;
  int rank = weft_comm_rank(coll->comm), ranks = coll->site.ranks;
  if (c == WEFT_BARRIER) *kept = (weft_call){c, .type = WEFT_U8};
  if (!weft_has_root(c)) kept->root = 0;
  WEFT_REQUIRE(kept->root >= 0 && kept->root < ranks, "the root is %d, but ranks are from 0 to %d", kept->root,
               ranks - 1);
  if (weft_from_root(c) && rank != kept->root) kept->in = NULL;
  if (weft_to_root(c) && rank != kept->root) kept->out = NULL;

  weft_reduction how = {kept->type};
  if (weft_reduces(c)) how = (weft_reduction){kept->type, kept->op, asked->options.accumulation};
  WEFT_TRY(weft_reduction_check(how));
  WEFT_TRY(weft_check_own_tag(&asked->options, how.type, weft_reduces(c)));
  size_t element = weft_type_bytes(how.type);
  WEFT_REQUIRE(kept->count <= (SIZE_MAX >> 16) / element, "a count of %zu is more than any memory holds", kept->count);
  bool crosses = weft_reduces(c) && coll->site.topology.domains > 1;
  asked->query = (weft_query){&coll->site,
                              c,
                              kept->count * element,
                              how,
                              .wire = crosses ? wire_of(how, asked->options.f32_wire) : how.type,
                              .memory = asked->options.memory};
  return WEFT_OK;
}

weft_status weft_check_buffer(const void *buffer, size_t bytes, weft_type type) {
  WEFT_REQUIRE(buffer || !bytes, "a buffer is NULL, but should have %zu bytes", bytes);
  WEFT_REQUIRE((uintptr_t)buffer % weft_type_bytes(type) == 0, "buffer %p must be aligned to its %zu-byte elements",
               buffer, weft_type_bytes(type));
  return WEFT_OK;
}

weft_status weft_check_factor(const request *asked) {
  if (asked->query.how.op != WEFT_PREMULTIPLIED_SUM) return WEFT_OK;
  WEFT_REQUIRE(asked->options.factor, "a pre-multiplied sum needs a factor in its options");
  return asked->options.factor_on_device ? weft_check_buffer(asked->options.factor, 1, asked->call.type) : WEFT_OK;
}

weft_status weft_check_buffers(const request *asked, int rank) {
  const weft_call *call = &asked->call;
  weft_collective c = call->collective;
  size_t part = asked->query.bytes, whole = part * asked->query.site->ranks;
  size_t in_bytes = weft_from_root(c) && rank != call->root ? 0 : weft_in_has_parts(c) ? whole : part;
  size_t out_bytes = weft_to_root(c) && rank != call->root ? 0 : weft_out_has_parts(c) ? whole : part;
  WEFT_TRY(weft_check_buffer(call->in, in_bytes, call->type));
  WEFT_TRY(weft_check_buffer(call->out, out_bytes, call->type));
  uintptr_t own_in = (uintptr_t)call->in + weft_in_has_parts(c) * rank * part;
  uintptr_t own_out = (uintptr_t)call->out + weft_out_has_parts(c) * rank * part;
  WEFT_REQUIRE(own_in == own_out || !weft_overlap((uintptr_t)call->in, in_bytes, (uintptr_t)call->out, out_bytes),
               "buffers %p and %p overlap; make the %s in place or keep them apart", call->in, call->out,
               weft_collective_name(c));
  return WEFT_OK;
}

static weft_status call_even(weft_coll *coll, const weft_call *call, weft_stream stream,
                             const weft_call_options *options) {
  request asked;
  WEFT_TRY(weft_request_read(coll, call, options, &asked));
  WEFT_TRY(weft_check_factor(&asked));
  WEFT_TRY(weft_check_buffers(&asked, weft_comm_rank(coll->comm)));
  WEFT_ON_STREAM(&coll->order, stream);
  asked.query.captured = coll->order.capture != 0;
  return weft_request_launch(coll, &asked, stream);
}

weft_status weft_coll_call(weft_coll *coll, const weft_call *call, weft_stream stream,
                           const weft_call_options *options) {
  weft_status status = call_even(coll, call, stream, options);
  if (status == WEFT_OK) return WEFT_OK;
  return weft_refuse_if_error(coll, call ? weft_collective_name(call->collective) : NULL, status, stream);
}

static weft_status choose_without_stream(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                                         request *asked, choice *made) {
  WEFT_TRY(weft_request_read(coll, call, options, asked));
  asked->query.captured = asked->options.captured;
  return weft_choose(coll, &asked->query, &asked->options, made);
}

weft_status weft_coll_choice(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                             weft_call_options *chosen) {
  WEFT_REQUIRE(chosen, "weft_coll_choice needs a place for the choice");
  request asked;
  choice made;
  WEFT_TRY(choose_without_stream(coll, call, options, &asked, &made));
  chosen->algorithm = made.entry->name;
  chosen->blocks = made.shape.blocks;
  chosen->threads = made.shape.threads;
  return WEFT_OK;
}

weft_status weft_coll_estimate(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                               double *microseconds) {
  WEFT_REQUIRE(microseconds, "weft_coll_estimate needs a place for the time");
  request asked;
  choice made;
  WEFT_TRY(choose_without_stream(coll, call, options, &asked, &made));
  if (!made.entry->algorithm.cost)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "%s states no cost; give it one, or measure the call", made.entry->name);
  *microseconds = weft_entry_cost(made.entry, &asked.query);
  return WEFT_OK;
}

weft_status weft_allreduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_op op,
                           weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_ALLREDUCE, in, out, count, type, op}, stream, options);
}

weft_status weft_reduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_op op, int root,
                        weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_REDUCE, in, out, count, type, op, root}, stream, options);
}

weft_status weft_broadcast(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                           weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_BROADCAST, in, out, count, type, .root = root}, stream, options);
}

weft_status weft_allgather(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_stream stream,
                           const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_ALLGATHER, in, out, count, type}, stream, options);
}

weft_status weft_gather(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                        weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_GATHER, in, out, count, type, .root = root}, stream, options);
}

weft_status weft_reduce_scatter(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_op op,
                                weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_REDUCE_SCATTER, in, out, count, type, op}, stream, options);
}

weft_status weft_scatter(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                         weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_SCATTER, in, out, count, type, .root = root}, stream, options);
}

weft_status weft_alltoall(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_stream stream,
                          const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_ALLTOALL, in, out, count, type}, stream, options);
}

weft_status weft_coll_barrier(weft_coll *coll, weft_stream stream, const weft_call_options *options) {
  return weft_coll_call(coll, &(weft_call){WEFT_BARRIER}, stream, options);
}
