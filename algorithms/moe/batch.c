/* Checks a batch, and lays out its handle. */
#include <sys/param.h>

#include "algorithms/moe/moe.h"

enum { PART_TOKENS = 256 }; /* fewer are not worth a block of their own */

static weft_status check_shape(const weft_moe_batch *batch, int ranks) {
  WEFT_REQUIRE(batch->tokens >= 0, "a batch has %d tokens; give 0 or more", batch->tokens);
  WEFT_REQUIRE(batch->routes >= 1 && batch->routes <= WEFT_MOE_MAX_ROUTES, "a token has %d routes; give from 1 to %d",
               batch->routes, WEFT_MOE_MAX_ROUTES);
  WEFT_REQUIRE(batch->experts > 0 && batch->experts % ranks == 0,
               "there are %d experts; give a positive multiple of the %d ranks", batch->experts, ranks);
  WEFT_REQUIRE(batch->experts <= WEFT_MOE_MAX_EXPERTS && batch->experts / ranks <= WEFT_MOE_MAX_LOCAL_EXPERTS,
               "there are %d experts; give at most %d, and %d a rank", batch->experts, WEFT_MOE_MAX_EXPERTS,
               WEFT_MOE_MAX_LOCAL_EXPERTS);
  WEFT_REQUIRE(batch->alignment >= 0 && batch->alignment <= 1 << 20, "the alignment is %d; give from 1 to 2^20",
               batch->alignment);
  return WEFT_OK;
}

static weft_status check_room(const weft_moe *moe, const weft_moe_batch *batch) {
  WEFT_REQUIRE(batch->max_tokens > 0 && batch->max_tokens <= moe->max_tokens,
               "a batch's max_tokens is %d; give from 1 to the moe's %d, or raise that or WEFT_MOE_MAX_TOKENS",
               batch->max_tokens, moe->max_tokens);
  size_t rows = (size_t)(batch->by_expert ? batch->experts : moe->constants.ranks) * batch->max_tokens;
  WEFT_REQUIRE(rows < 1U << (32 - MOE_ROUTE_BITS), "a rank could get %zu rows, which is 2^28 or more; lower max_tokens",
               rows);
  return WEFT_OK;
}

static void *take(uintptr_t *next, size_t bytes) {
  uintptr_t start = *next;
  *next += moe_round_up(bytes, 16);
  return (void *)start;
}

static weft_status read_batch(const weft_moe *moe, const weft_moe_batch *given, moe_batch *batch, size_t *bytes) {
  WEFT_REQUIRE(moe && given, "a call needs a moe and a batch");
  weft_moe_batch b;
  size_t ranks = moe->constants.ranks;
  WEFT_TRY(weft_options_read(given, &b, sizeof b));
  b.max_tokens = b.max_tokens ?: moe->max_tokens;
  WEFT_TRY(check_shape(&b, (int)ranks));
  WEFT_TRY(check_room(moe, &b));
  uint32_t local = b.experts / ranks;
  size_t parts = MIN(MIN(moe->constants.block_lanes / ranks, MOE_MOST_COUNTS / (b.experts + ranks)),
                     (size_t)b.max_tokens / PART_TOKENS);
  *batch = (moe_batch){.call_tag = moe_call_tag(MOE_ROUTING, b.experts, 2 * b.routes + b.by_expert),
                       .own_tokens = b.tokens,
                       .max_tokens = b.max_tokens,
                       .route_count = b.routes,
                       .experts = b.experts,
                       .local_experts = local,
                       .width = b.by_expert ? MIN((uint32_t)b.routes, local) : 1,
                       .alignment = b.alignment ?: 1,
                       .parts = MAX(parts, 1),
                       .by_expert = b.by_expert};
  uintptr_t next = (uintptr_t)b.handle;
  batch->head = take(&next, sizeof *batch->head);
  batch->tokens = take(&next, sizeof *batch->tokens * ranks);
  batch->counts = take(&next, sizeof *batch->counts * ranks * batch->parts * (local + 1));
  batch->routes = take(&next, sizeof *batch->routes * moe->constants.relayed_ranks * b.max_tokens);
  batch->targets = take(&next, sizeof *batch->targets * ranks * b.max_tokens * batch->width);
  *bytes = next - (uintptr_t)b.handle;
  return WEFT_OK;
}

weft_status weft_moe_handle_bytes(const weft_moe *moe, const weft_moe_batch *batch, size_t *bytes) {
  WEFT_REQUIRE(bytes, "weft_moe_handle_bytes needs a place for the size");
  moe_batch unused;
  return read_batch(moe, batch, &unused, bytes);
}

/* Only a collective call refuses too many tokens. If a local one did, the rank might leave out the collective one, and
 * its peers would never hear. */
weft_status weft_moe_task_start(const weft_moe *moe, const weft_moe_batch *batch, bool collective, moe_task *task) {
  size_t bytes;
  WEFT_TRY(read_batch(moe, batch, &task->batch, &bytes));
  int tokens = (int)task->batch.own_tokens, most = (int)task->batch.max_tokens;
  WEFT_REQUIRE(!collective || tokens <= most, "a batch has %d tokens, but max_tokens is %d; split it, or raise that%s",
               tokens, most, most == moe->max_tokens ? " (by default WEFT_MOE_MAX_TOKENS)" : "");
  WEFT_REQUIRE(!collective || (task->batch.head && (uintptr_t)task->batch.head % 16 == 0),
               "the batch needs a handle: %zu bytes of device memory, on a multiple of 16", bytes);
  task->constants = moe->constants;
  return WEFT_OK;
}
