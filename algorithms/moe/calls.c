/* The calls: each checks its arguments and makes a task of them. */
#include <sys/param.h>

#include "algorithms/moe/moe.h"

/* An array may be NULL only if it is empty. */
static weft_status check_array(const void *array, size_t bytes, size_t alignment, const char *name) {
  WEFT_REQUIRE(array || !bytes, "`%s` is NULL; give an array of %zu bytes", name, bytes);
  WEFT_REQUIRE((uintptr_t)array % alignment == 0, "`%s` is at %p; give an address that is a multiple of %zu", name,
               array, alignment);
  return WEFT_OK;
}

/* Checks an array that the task writes, and notes it as one that a failure poisons. */
static weft_status add_output(moe_task *task, void *array, size_t bytes, size_t alignment, const char *name) {
  moe_output *output = task->outputs;
  while (output->data) output++;
  if (array) *output = (moe_output){array, bytes};
  return check_array(array, bytes, alignment, name);
}

/* Blocks do not keep in step, so one would overwrite what another has yet to read. */
static weft_status check_apart(const moe_task *task, const void *input, size_t bytes, const char *name) {
  for (const moe_output *output = task->outputs; input && output < task->outputs + MOE_OUTPUTS; output++) {
    uintptr_t in = (uintptr_t)input, out = (uintptr_t)output->data;
    WEFT_REQUIRE(MAX(in, out) >= MIN(in + bytes, out + output->bytes), "an output overlaps `%s`; keep them apart",
                 name);
  }
  return WEFT_OK;
}

#define CHECK_ARRAY(array, count, name) check_array(array, (count) * sizeof *(array), sizeof *(array), name)
#define CHECK_OPTIONAL(array, name) CHECK_ARRAY(array, 0, name)
#define ADD_OPTIONAL(task, array, count, name) \
  add_output(task, array, (array) ? (count) * sizeof *(array) : 0, sizeof *(array), name)

static size_t count_routes(const moe_task *task) { return (size_t)task->batch.own_tokens * task->batch.route_count; }

static size_t combine_cell_bytes(size_t hidden) { return MOE_LINE + moe_round_up(2 * hidden, MOE_LINE); }

/* Each block lane's share of the tokens is rounded up. No cell of a dispatch is larger than that of a combine. */
static size_t scratch_for(size_t tokens, size_t hidden, size_t routes) {
  size_t cells = MAX(MOE_SCRATCH_PARTS, howmany(routes * MOE_SCRATCH_PARTS, MOE_SCRATCH_PARTS - 1));
  return MOE_SLOTS * tokens * cells * combine_cell_bytes(hidden);
}

size_t weft_moe_scratch_hint(int tokens, int hidden, int routes) {
  return scratch_for((size_t)MAX(tokens, 1) + WEFT_MOE_MAX_BLOCKS - 1, MAX(hidden, 0), MAX(routes, 0));
}

static weft_status check_hidden(int hidden) {
  WEFT_REQUIRE(hidden > 0 && hidden % 8 == 0 && hidden <= WEFT_MOE_MAX_HIDDEN,
               "hidden is %d; give a multiple of 8, up to %d", hidden, WEFT_MOE_MAX_HIDDEN);
  return WEFT_OK;
}

/* `fitting` tokens of a rank fit in a slot. A call that only sends has no later rounds. */
static weft_status size_rounds(moe_task *task, size_t fitting, int hidden, bool only_sends) {
  size_t block_lanes = task->constants.block_lanes,
         most = MIN(MOE_ROUND_TOKENS, MOE_ROUND_ROWS / task->constants.ranks);
  size_t needed = only_sends ? howmany(task->batch.max_tokens, block_lanes) : 1;
  if (needed > most)
    return WEFT_ERROR(
        WEFT_EXHAUSTED,
        "a call that only sends takes %zu tokens a rank with %zu blocks, but max_tokens is %u; lower that, "
        "or give the moe more blocks",
        most * block_lanes, block_lanes, task->batch.max_tokens);
  if (needed > fitting)
    return WEFT_ERROR(WEFT_EXHAUSTED, "the moe's scratch is too small for this call; make it with %zu bytes or more",
                      scratch_for(needed * block_lanes, hidden, task->batch.route_count));
  task->round_tokens = MIN(fitting, most);
  return WEFT_OK;
}

static weft_status size_grid(const weft_moe *moe, int blocks, moe_launch *launch) {
  WEFT_REQUIRE(blocks >= 0, "blocks is %d; give a positive number, or 0 for the moe's", blocks);
  launch->shape =
      (weft_shape){MIN(blocks ?: moe->constants.block_lanes, moe->constants.block_lanes), moe->threads, .remote = true};
  return WEFT_OK;
}

/* Returns how many rows the experts' side has. */
static weft_status size_rows(moe_task *task, size_t given, size_t *rows) {
  const moe_batch *batch = &task->batch;
  WEFT_REQUIRE(given <= INT32_MAX, "rows is %zu; give fewer than 2^31", given);
  task->rows = batch->by_expert ? 0 : given;
  *rows = batch->by_expert ? (size_t)batch->experts * batch->max_tokens : given;
  return WEFT_OK;
}

weft_status weft_moe_lay_out(weft_moe *moe, const weft_moe_batch *batch, const int64_t *routes,
                             const weft_moe_layout *given, weft_stream stream) {
  enum { BLOCK_TOKENS = 128 }; /* more would wait for each other's adds */
  moe_launch launch = {&weft_moe_layout_kernel};
  moe_task *task = &launch.task;
  weft_moe_layout layout;
  WEFT_TRY(weft_moe_task_start(moe, batch, false, task));
  WEFT_RANGE(moe->comm, "weft_moe_lay_out");
  WEFT_TRY(weft_options_read(given, &layout, sizeof layout));
  WEFT_TRY(CHECK_ARRAY(routes, count_routes(task), "routes"));
  WEFT_TRY(ADD_OPTIONAL(task, layout.by_rank, (size_t)moe->constants.ranks, "by_rank"));
  WEFT_TRY(ADD_OPTIONAL(task, layout.by_domain, (size_t)moe->constants.domains, "by_domain"));
  WEFT_TRY(ADD_OPTIONAL(task, layout.by_expert, (size_t)task->batch.experts, "by_expert"));
  WEFT_TRY(ADD_OPTIONAL(task, layout.in_rank, (size_t)task->batch.own_tokens * moe->constants.ranks, "in_rank"));
  task->layout = (moe_layout){routes, layout.by_rank, layout.by_domain, layout.by_expert, layout.in_rank};
  WEFT_TRY(size_grid(moe, (int)task->batch.own_tokens / BLOCK_TOKENS + 1, &launch));
  launch.shape.threads = MIN(moe->threads, BLOCK_TOKENS);
  return weft_moe_enqueue(moe, &launch, stream);
}

static weft_status add_routing(moe_task *task, const int64_t *routes, int32_t *counts, int32_t *totals) {
  task->steps |= MOE_ANNOUNCE | MOE_ASSIGN_ROWS;
  task->routed_here = true;
  task->dispatch.routes = routes;
  task->dispatch.counts = counts;
  task->dispatch.totals = totals;
  WEFT_TRY(CHECK_ARRAY(routes, count_routes(task), "routes"));
  WEFT_TRY(CHECK_OPTIONAL(totals, "totals"));
  return ADD_OPTIONAL(task, counts, (size_t)task->batch.local_experts + 1, "counts");
}

static weft_status read_route(const weft_moe *moe, const weft_moe_batch *batch, const int64_t *routes, int32_t *counts,
                              moe_launch *launch) {
  WEFT_TRY(weft_moe_task_start(moe, batch, true, &launch->task));
  WEFT_TRY(add_routing(&launch->task, routes, counts, NULL));
  return size_grid(moe, 0, launch);
}

weft_status weft_moe_route(weft_moe *moe, const weft_moe_batch *batch, const int64_t *routes, int32_t *counts,
                           weft_stream stream) {
  WEFT_REQUIRE(moe, "weft_moe_route needs a moe");
  WEFT_RANGE(moe->comm, "weft_moe_route");
  moe_launch launch = {&weft_moe_dispatch_kernel};
  return weft_moe_launch(moe, MOE_DISPATCH_CALL, read_route(moe, batch, routes, counts, &launch), &launch, stream);
}

/* Whether the array lies in a window. */
static bool locate(const weft_moe *moe, const void *array, size_t bytes, uint64_t *word) {
  size_t offset;
  if (!bytes || !weft_window_find(moe->comm, array, bytes, word, &offset)) return false;
  *word |= offset << WEFT_WINDOW_ID_BITS;
  return true;
}

static weft_status expose_output(const weft_moe *moe, const weft_moe_dispatch_args *args, moe_task *task) {
  WEFT_REQUIRE(!task->batch.by_expert && args->format <= WEFT_MOE_E4M3 && !args->ticket,
               "a direct dispatch is by rank, does not quantise, and takes no ticket; leave out `direct`");
  WEFT_REQUIRE(!args->rows || locate(moe, args->output, args->rows * task->row_bytes, &task->exposed_at),
               "the output of a direct dispatch lies in no window of the moe's comm; put it in one");
  WEFT_REQUIRE(!args->rows || !task->exposes_output || weft_window_revocable(moe->comm, task->exposed_at),
               "peers may not write to the output of a direct dispatch, as a shrink could not stop them; take its "
               "memory from weft_window_alloc or weft_alloc");
  if (task->exposes_output) task->zero_copy = MOE_ZERO_COPY_ALL;
  return WEFT_OK;
}

/* Where not even the moe's own window can be revoked, as on AMD GPUs, no output's can. */
static bool can_go_direct(const weft_moe *moe) {
  return moe->constants.domains == 1 && weft_window_revocable(moe->comm, weft_window_span(moe->window, 0).window);
}

static void describe_dispatch(const weft_moe *moe, moe_task *task, const weft_moe_dispatch_args *args) {
  bool e4m3 = args->format != WEFT_MOE_BF16, direct = args->direct && can_go_direct(moe);
  task->steps = MOE_SEND | MOE_RECEIVE;
  task->exposes_output = direct;
  moe_call_kind kind = (direct ? MOE_DIRECT_BF16_DISPATCH : MOE_BF16_DISPATCH) + e4m3;
  if (args->format >= WEFT_MOE_QUANTIZE_POWER_OF_TWO) kind = MOE_POWER_OF_TWO_DISPATCH;
  task->call_tag = moe_call_tag(kind, args->hidden / 8, 0);
  task->row_bytes = args->hidden * (e4m3 ? 1 : 2);
  task->in = args->input;
  task->out = args->output;
  moe_dispatch *d = &task->dispatch;
  *d = (moe_dispatch){.scales = args->scales,
                      .weights = args->weights,
                      .out_scales = args->out_scales,
                      .out_routes = args->out_routes,
                      .out_weights = args->out_weights,
                      .format = args->format,
                      .scale_count = e4m3 ? howmany(args->hidden, WEFT_MOE_SCALED_VALUES) : 0,
                      .scales_at = direct ? 0 : moe_round_up(task->row_bytes, 16)};
  d->trailer_at = d->scales_at + moe_round_up(d->scale_count * sizeof(float), 16);
  task->cell_bytes = moe_round_up(d->trailer_at + sizeof(moe_trailer), MOE_LINE);
}

static weft_status check_dispatch(moe_task *task, const weft_moe_dispatch_args *args) {
  size_t tokens = task->batch.own_tokens, scales = task->dispatch.scale_count, rows;
  size_t scale_words = args->format == WEFT_MOE_QUANTIZE_E8M0 ? howmany(scales, 4) : scales;
  bool given_e4m3 = args->format == WEFT_MOE_E4M3;
  WEFT_REQUIRE(!task->batch.by_expert || !(args->weights || args->out_routes || args->out_weights),
               "a dispatch by expert carries no routes or weights; give the weights to the combine");
  WEFT_REQUIRE(args->route || !(args->routes || args->counts || args->totals),
               "a dispatch has routes, counts or totals, but does not route; set `route`");
  WEFT_TRY(size_rows(task, args->rows, &rows));
  WEFT_TRY(check_array(args->input, tokens * args->hidden * (given_e4m3 ? 1 : 2), given_e4m3 ? 1 : 16, "input"));
  WEFT_TRY(CHECK_ARRAY(args->scales, given_e4m3 ? tokens * scales : 0, "scales"));
  WEFT_TRY(CHECK_OPTIONAL(args->weights, "weights"));
  WEFT_TRY(add_output(task, args->output, rows * task->row_bytes, scales ? 1 : 16, "output"));
  WEFT_TRY(add_output(task, args->out_scales, rows * scale_words * sizeof(float), sizeof(float), "out_scales"));
  WEFT_TRY(ADD_OPTIONAL(task, args->out_routes, rows * task->batch.route_count, "out_routes"));
  return ADD_OPTIONAL(task, args->out_weights, rows * task->batch.route_count, "out_weights");
}

static weft_status check_dispatch_apart(const moe_task *task, const weft_moe_dispatch_args *args) {
  size_t tokens = task->batch.own_tokens;
  bool given_e4m3 = args->format == WEFT_MOE_E4M3;
  WEFT_TRY(check_apart(task, args->input, tokens * args->hidden * (given_e4m3 ? 1 : 2), "input"));
  WEFT_TRY(check_apart(task, args->scales, given_e4m3 * tokens * task->dispatch.scale_count * sizeof(float), "scales"));
  WEFT_TRY(check_apart(task, args->weights, count_routes(task) * sizeof(float), "weights"));
  return check_apart(task, args->routes, count_routes(task) * sizeof(int64_t), "routes");
}

static weft_status read_dispatch(const weft_moe *moe, const weft_moe_batch *batch, const weft_moe_dispatch_args *given,
                                 moe_launch *launch) {
  moe_task *task = &launch->task;
  weft_moe_dispatch_args args;
  WEFT_TRY(weft_moe_task_start(moe, batch, true, task));
  WEFT_TRY(weft_options_read(given, &args, sizeof args));
  WEFT_TRY(check_hidden(args.hidden));
  WEFT_REQUIRE((unsigned)args.format <= WEFT_MOE_QUANTIZE_E8M0, "there is no format %d", args.format);
  describe_dispatch(moe, task, &args);
  WEFT_TRY(check_dispatch(task, &args));
  if (args.direct) WEFT_TRY(expose_output(moe, &args, task));
  if (args.route) WEFT_TRY(add_routing(task, args.routes, args.counts, args.totals));
  WEFT_TRY(size_rounds(task, moe->constants.dispatch_bytes / task->cell_bytes, args.hidden, args.ticket));
  if (!args.ticket) WEFT_TRY(check_dispatch_apart(task, &args)); /* a send has read all before a receive writes */
  launch->ticket = args.ticket;
  return size_grid(moe, args.blocks, launch);
}

weft_status weft_moe_dispatch(weft_moe *moe, const weft_moe_batch *batch, const weft_moe_dispatch_args *given,
                              weft_stream stream) {
  WEFT_REQUIRE(moe, "weft_moe_dispatch needs a moe");
  WEFT_RANGE(moe->comm, "weft_moe_dispatch");
  moe_launch launch = {&weft_moe_dispatch_kernel};
  return weft_moe_launch(moe, MOE_DISPATCH_CALL, read_dispatch(moe, batch, given, &launch), &launch, stream);
}

static weft_status check_combine(moe_task *task, const weft_moe_combine_args *args, size_t in_bytes) {
  size_t out_bytes = (size_t)task->batch.own_tokens * task->row_bytes;
  WEFT_REQUIRE(task->batch.by_expert ? !(args->in_weights || args->out_weights) : !(args->weights || args->routes),
               "a combine takes weights and routes by expert, and in_weights and out_weights by rank");
  WEFT_TRY(check_array(args->input, in_bytes, 16, "input"));
  for (int i = 0; i < 2; i++) WEFT_TRY(check_array(args->biases[i], 0, 16, "biases"));
  WEFT_TRY(CHECK_OPTIONAL(args->weights, "weights"));
  WEFT_TRY(CHECK_OPTIONAL(args->routes, "routes"));
  WEFT_TRY(CHECK_OPTIONAL(args->in_weights, "in_weights"));
  WEFT_TRY(add_output(task, args->output, out_bytes, 16, "output"));
  WEFT_TRY(ADD_OPTIONAL(task, args->out_weights, count_routes(task), "out_weights"));
  for (int i = 0; i < 2; i++) /* a thread reads a bias where it then writes the sum */
    if (args->biases[i] != args->output) WEFT_TRY(check_apart(task, args->biases[i], out_bytes, "biases"));
  if (!args->ticket)
    WEFT_TRY(check_apart(task, args->in_weights, task->rows * task->batch.route_count * sizeof(float), "in_weights"));
  return check_apart(task, args->input, in_bytes, "input");
}

static weft_status read_combine(const weft_moe *moe, const weft_moe_batch *batch, const weft_moe_combine_args *given,
                                moe_launch *launch) {
  moe_task *task = &launch->task;
  weft_moe_combine_args args;
  size_t rows;
  WEFT_TRY(weft_moe_task_start(moe, batch, true, task));
  WEFT_TRY(weft_options_read(given, &args, sizeof args));
  WEFT_TRY(check_hidden(args.hidden));
  task->steps = MOE_SEND | MOE_RECEIVE;
  task->call_tag = moe_call_tag(MOE_COMBINE, args.hidden / 8, 0);
  task->row_bytes = 2 * args.hidden;
  task->cell_bytes = combine_cell_bytes(args.hidden);
  task->in = args.input;
  task->out = args.output;
  task->combine =
      (moe_combine){{args.biases[0], args.biases[1]}, args.routes, args.weights, args.in_weights, args.out_weights};
  WEFT_TRY(size_rows(task, args.rows, &rows));
  WEFT_TRY(check_combine(task, &args, rows * task->row_bytes));
  if (!args.ticket || args.input_stays)
    task->zero_copy =
        locate(moe, args.input, rows * task->row_bytes, &task->exposed_at) ? MOE_ZERO_COPY_ALL : MOE_ZERO_COPY_SELF;
  size_t fitting = moe->constants.combine_bytes / task->cell_bytes / task->batch.route_count;
  WEFT_TRY(size_rounds(task, fitting, args.hidden, args.ticket));
  launch->ticket = args.ticket;
  return size_grid(moe, args.blocks, launch);
}

weft_status weft_moe_combine(weft_moe *moe, const weft_moe_batch *batch, const weft_moe_combine_args *given,
                             weft_stream stream) {
  WEFT_REQUIRE(moe, "weft_moe_combine needs a moe");
  WEFT_RANGE(moe->comm, "weft_moe_combine");
  moe_launch launch = {&weft_moe_combine_kernel};
  return weft_moe_launch(moe, MOE_COMBINE_CALL, read_combine(moe, batch, given, &launch), &launch, stream);
}
