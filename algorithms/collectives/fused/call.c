/* A call with an epilogue: its checks, and its launches, each for a stretch of whole rows. */
#include "algorithms/collectives/fused/call.h"

#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/refusal.h"

static weft_status check_against_outputs(const weft_rows_call *call, int outputs, const void *buffer, size_t bytes,
                                         size_t row_bytes) {
  for (const weft_row_output *o = call->outputs; o < call->outputs + outputs; o++)
    WEFT_REQUIRE(!o->data || !buffer || (o->data == buffer && o->row_bytes == row_bytes) ||
                     !weft_overlap((uintptr_t)o->data, call->rows * o->row_bytes, (uintptr_t)buffer, bytes),
                 "buffer %p overlaps output %p; %skeep them apart", buffer, o->data,
                 o->row_bytes == row_bytes ? "make the call in place or " : "");
  return WEFT_OK;
}

weft_status weft_check_apart(const weft_rows_call *call, const void *input, size_t bytes, size_t row_bytes) {
  return check_against_outputs(call, WEFT_MAX_ROW_OUTPUTS, input, bytes, row_bytes);
}

weft_status weft_rows_check(const weft_epilogue *epilogue, const weft_rows_call *call) {
  size_t row_bytes = 2 * call->width;
  WEFT_REQUIRE(call->width && call->width <= WEFT_MAX_ROW_WIDTH && call->width % WEFT_UNIT_ELEMENTS == 0,
               "a row has %zu elements; give a multiple of %d up to %d", call->width, WEFT_UNIT_ELEMENTS,
               WEFT_MAX_ROW_WIDTH);
  WEFT_REQUIRE(call->rows <= UINT32_MAX, "a call has up to %u rows, not %zu", UINT32_MAX, call->rows);
  WEFT_REQUIRE(call->extra || !epilogue->extra_bytes, "the epilogue takes %zu bytes of extra arguments; give them",
               epilogue->extra_bytes);
  WEFT_TRY(weft_check_buffer(call->in, call->rows * row_bytes, epilogue->type));
  WEFT_REQUIRE(!call->aligned || (uintptr_t)call->in % 16 == 0, "the input %p is not on 16 bytes; leave out `aligned`",
               call->in);
  for (int k = 0; k < WEFT_MAX_ROW_OUTPUTS; k++) {
    weft_row_output o = call->outputs[k];
    if (!o.data) continue;
    WEFT_REQUIRE(weft_type_name(o.type) && o.row_bytes && o.row_bytes % weft_type_bytes(o.type) == 0,
                 "output %d needs a type, and rows of one or more whole elements", k);
    WEFT_TRY(weft_check_buffer(o.data, 0, o.type));
    WEFT_TRY(check_against_outputs(call, k, o.data, call->rows * o.row_bytes, 0));
  }
  return weft_check_apart(call, call->in, call->rows * row_bytes, row_bytes);
}

typedef struct rows_job {
  weft_coll *coll;
  const weft_rows_call *call;
  row_launches launches;
  request allreduce, epilogue; /* the first only if the call is unfused */
  union {
    weft_rows_task task; /* from past its weft_task on */
    char bytes[WEFT_MAX_ARGUMENT_BYTES];
  } args;
} rows_job;

static weft_status launch_stretch(weft_coll *coll, request *asked, const void *in, size_t count, weft_stream stream) {
  asked->call.in = in;
  asked->call.count = count;
  asked->query.bytes = 2 * count;
  return weft_request_launch(coll, asked, stream);
}

static weft_status launch_stretches(void *context, weft_stream stream) {
  rows_job *j = context;
  const weft_rows_call *call = j->call;
  size_t *first = &j->args.task.first_row;
  do {
    size_t count = MIN(j->launches.launch_rows, call->rows - *first) * call->width;
    const void *in = *first ? (const uint16_t *)call->in + *first * call->width : call->in;
    if (j->launches.schedule == WEFT_ROWS_UNFUSED) {
      WEFT_TRY(launch_stretch(j->coll, &j->allreduce, in, count, stream));
      in = j->coll->sums;
    }
    WEFT_TRY(launch_stretch(j->coll, &j->epilogue, in, count, stream));
  } while ((*first += j->launches.launch_rows) < call->rows);
  return WEFT_OK;
}

/* An unfused call's allreduce has an algorithm of its own, for the full stretches and for the last. */
static weft_status check_allreduce(const rows_job *j) {
  size_t rows = j->call->rows, stretches[] = {MIN(rows, j->launches.launch_rows), rows % j->launches.launch_rows};
  request asked = j->allreduce;
  for (int i = 0; i < (stretches[1] && stretches[1] < rows ? 2 : 1); i++) {
    asked.query.bytes = 2 * stretches[i] * j->call->width;
    WEFT_TRY(weft_request_choose(j->coll, &asked, &(choice){0}));
  }
  return WEFT_OK;
}

weft_status weft_rows_launch(const weft_epilogue *epilogue, const weft_rows_call *call, weft_stream stream,
                             const weft_call_options *options) {
  weft_coll *coll = epilogue->coll;
  uint32_t units = call->width / WEFT_UNIT_ELEMENTS;
  rows_job j; /* not cleared, since most of it is room for arguments */
  j.coll = coll, j.call = call;
  request *sum = &j.allreduce;
  WEFT_TRY(
      weft_request_read(coll, &(weft_call){WEFT_ALLREDUCE, .out = coll->sums, .type = epilogue->type}, options, sum));
  WEFT_REQUIRE(weft_is_common(sum->query.how), "a call with an epilogue accumulates in f32; leave out the option");
  WEFT_ON_STREAM(&coll->order, stream);
  sum->query.captured = coll->order.capture != 0;
  sum->query.row_wise = sum->part_of_uneven = true;
  sum->rows = (row_count){{call->rows, units, epilogue->number}};
  WEFT_TRY(weft_rows_choose(epilogue, call->rows, 2 * call->width, &sum->options, &j.launches));

  j.args.task = (weft_rows_task){.schedule = j.launches.schedule, .units = units, .call_rows = call->rows};
  memcpy(j.args.task.outputs, call->outputs, sizeof call->outputs);
  if (epilogue->extra_bytes) memcpy(j.args.bytes + sizeof(weft_rows_task), call->extra, epilogue->extra_bytes);
  j.epilogue = *sum;
  j.epilogue.call.out = NULL;
  j.epilogue.options =
      (weft_call_options){sizeof(weft_call_options), weft_rows_algorithm(epilogue, call, j.launches)->name,
                          j.launches.blocks, j.launches.threads, .extra = j.args.bytes + sizeof(weft_task)};
  if (coll->site.topology.domains == 1) sum->options = (weft_call_options){sizeof sum->options};
  if (sum->options.algorithm && !strcasecmp(sum->options.algorithm, weft_schedule_name(WEFT_ROWS_UNFUSED)))
    sum->options.algorithm = NULL;
  if (j.launches.schedule == WEFT_ROWS_UNFUSED) WEFT_TRY(check_allreduce(&j));
  return weft_coll_enqueue(coll, stream, launch_stretches, &j);
}

static weft_status call_rows(const weft_epilogue *epilogue, const weft_rows_call *call, weft_stream stream,
                             const weft_call_options *options) {
  WEFT_REQUIRE(call, "weft_allreduce_rows needs an epilogue and its arguments");
  weft_rows_call read;
  WEFT_TRY(weft_options_read(call, &read, sizeof read));
  WEFT_TRY(weft_rows_check(epilogue, &read));
  return weft_rows_launch(epilogue, &read, stream, options);
}

weft_status weft_allreduce_rows(const weft_epilogue *epilogue, const weft_rows_call *call, weft_stream stream,
                                const weft_call_options *options) {
  WEFT_REQUIRE(epilogue, "weft_allreduce_rows needs an epilogue and its arguments");
  return weft_refuse_if_error(epilogue->coll, "allreduce_rows", call_rows(epilogue, call, stream, options), stream);
}
