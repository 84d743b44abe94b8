/* Making and destroying a moe: everything that a call must not do. */
#include "algorithms/moe/moe.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>
#include <weft/memory.h>

#include "algorithms/common/create.h"

enum { DEFAULT_SCRATCH = 64 << 20, DEFAULT_BLOCKS = 32, DEFAULT_TOKENS = 32768, MOST_TOKENS = 1 << 24 };

typedef struct rank_config {
  struct {
    size_t scratch_bytes;
    int max_blocks, max_tokens;
  } asked;
  int64_t resident_blocks; /* that it may keep on its device */
} rank_config;

static weft_status join_order(weft_moe *moe, const weft_moe *other) {
  WEFT_REQUIRE(!other || other->comm == moe->comm, "in_turn_with is a moe of another comm; give one of this comm");
  moe->order = other ? other->order : calloc(1, sizeof *moe->order);
  WEFT_ENSURE(moe->order, "make a moe");
  __atomic_fetch_add(&moe->order->users, 1, __ATOMIC_RELAXED);
  return other ? WEFT_OK : weft_stream_order_start(&moe->order->calls, moe->comm);
}

/* Waits for the eager calls. The last to leave acquires what the others have done with the order. */
static void leave_order(moe_order *order) {
  if (!order) return;
  if (order->calls.calls) weft_stream_order_synchronize(&order->calls);
  if (__atomic_sub_fetch(&order->users, 1, __ATOMIC_ACQ_REL)) return;
  weft_stream_order_end(&order->calls);
  free(order);
}

static weft_status read_options(weft_moe_options options, rank_config *mine) {
  int64_t tokens = options.max_tokens ?: DEFAULT_TOKENS;
  WEFT_REQUIRE(options.scratch_bytes <= (size_t)1 << 40, "scratch_bytes is %zu; give at most 1 TiB",
               options.scratch_bytes);
  WEFT_REQUIRE(options.max_blocks >= 0, "max_blocks is %d; give a positive number", options.max_blocks);
  WEFT_REQUIRE(options.max_tokens >= 0 && options.max_tokens <= MOST_TOKENS, "max_tokens is %d; give from 1 to %d",
               options.max_tokens, MOST_TOKENS);
  if (!options.max_tokens) WEFT_TRY(weft_setting_number("WEFT_MOE_MAX_TOKENS", 1, MOST_TOKENS, &tokens));
  *mine = (rank_config){{options.scratch_bytes ?: DEFAULT_SCRATCH, options.max_blocks ?: DEFAULT_BLOCKS, (int)tokens}};
  return WEFT_OK;
}

static weft_status load_kernels(weft_moe *moe, rank_config *mine) {
  const weft_kernel *kernels[] = {&weft_moe_layout_kernel, &weft_moe_dispatch_kernel, &weft_moe_combine_kernel,
                                  &weft_moe_refusal_kernel, &weft_moe_stop_kernel};
  int sharing = weft_comm_topology(moe->comm)->ranks_per_device, resident = INT32_MAX;
  weft_device_info device;
  WEFT_TRY(weft_device_describe(weft_comm_device(moe->comm), &device));
  if (device.warp_size < MOE_SCALING_LANES)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "a moe needs warps of %d lanes or more; raise WEFT_CPU_WARP_SIZE",
                      MOE_SCALING_LANES);
  moe->threads = MIN(device.block_threads, MIN(MOE_MOST_THREADS, MOE_MOST_WARPS * device.warp_size));
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    weft_kernel_info info;
    WEFT_TRY(weft_kernel_load(kernels[i], moe->threads, &info));
    resident = MIN(resident, info.resident_blocks);
  }
  if (resident < sharing)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d ranks share a device that holds %d blocks at once; use fewer ranks", sharing,
                      resident);
  /* Blocks wait for peers, and each may hold an SM of its own. Other kernels, which those peers may be behind, must
   * still find some. */
  mine->resident_blocks = MAX(MIN(resident, device.processors / 2) / sharing, 1);
  return WEFT_OK;
}

/* Every rank must have the same block lanes, so all take the least that any can do. */
static weft_status agree_on_limits(weft_moe *moe, const weft_creation *creation) {
  const rank_config *all = creation->configs;
  int odd = weft_creation_odd_rank(creation, sizeof all->asked);
  if (odd)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "rank 0 asks for a moe of %zu bytes, %d blocks and %d tokens, but rank %d for %zu, %d and %d; "
                      "give every rank the same options",
                      all->asked.scratch_bytes, all->asked.max_blocks, all->asked.max_tokens, odd,
                      all[odd].asked.scratch_bytes, all[odd].asked.max_blocks, all[odd].asked.max_tokens);
  moe->max_tokens = all->asked.max_tokens;
  moe->constants.block_lanes = MIN(all->asked.max_blocks, WEFT_MOE_MAX_BLOCKS);
  for (int r = 0; r < weft_comm_ranks(moe->comm); r++)
    moe->constants.block_lanes = MIN(moe->constants.block_lanes, (int)all[r].resident_blocks);
  return WEFT_OK;
}

static weft_status prepare_locally(weft_comm *comm, const weft_moe_options *given, weft_moe **moe, rank_config *mine) {
  weft_moe_options options;
  WEFT_ENSURE(*moe = calloc(1, sizeof **moe), "make a moe");
  (*moe)->comm = comm;
  WEFT_ENSURE(getentropy(&(*moe)->constants.id, sizeof(uint64_t)) == 0, "make a moe");
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_TRY(read_options(options, mine));
  WEFT_TRY(load_kernels(*moe, mine));
  return join_order(*moe, options.in_turn_with);
}

static weft_status set_up(weft_comm *comm, const weft_moe_options *options, weft_moe **moe) {
  rank_config mine = {0};
  WEFT_CREATION(creation, comm, rank_config);
  weft_status prepared = creation.status ?: prepare_locally(comm, options, moe, &mine);
  WEFT_TRY(weft_creation_gather(&creation, prepared ?: weft_stream_create(&creation.stream), &mine));
  WEFT_TRY(agree_on_limits(*moe, &creation));
  weft_library_explain_faults(comm, weft_moe_explain);
  return weft_moe_buffers_create(*moe, mine.asked.scratch_bytes, creation.stream);
}

weft_status weft_moe_create(weft_comm *comm, const weft_moe_options *options, weft_moe **made) {
  WEFT_REQUIRE(comm && made, "weft_moe_create needs a comm and a place for the moe");
  WEFT_RANGE(comm, "weft_moe_create");
  if (weft_comm_ranks(comm) > WEFT_MOE_MAX_RANKS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "a moe has at most %d ranks; split the comm", WEFT_MOE_MAX_RANKS);
  weft_moe *moe = NULL;
  weft_status status = set_up(comm, options, &moe);
  if (status == WEFT_OK) *made = moe;
  else weft_moe_destroy(moe);
  return status;
}

void weft_moe_destroy(weft_moe *moe) {
  if (!moe) return;
  leave_order(moe->order);
  weft_journal_close(moe->comm, &moe->constants.journal);
  weft_free(moe->constants.state);
  weft_window_destroy(moe->network);
  weft_window_destroy(moe->window);
  free(moe);
}

weft_status weft_moe_synchronize(weft_moe *moe) {
  WEFT_REQUIRE(moe, "weft_moe_synchronize needs a moe");
  return weft_stream_order_synchronize(&moe->order->calls);
}

weft_moe_footprint weft_moe_footprint_of(const weft_moe *moe) {
  size_t bytes = weft_moe_window_bytes(&moe->constants);
  return (weft_moe_footprint){bytes, moe->network ? bytes : 0, moe->constants.block_lanes, moe->threads};
}
