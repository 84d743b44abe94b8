#include "algorithms/collectives/fused/rules.h"

#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/choice.h"
#include "algorithms/collectives/select/model.h"

/* Fitted to an H200, in the units of link_model. */
static const double block_packet_rate = 5e4; /* at which one block writes packets and then reads as many */
static const double inexact_kernel = 3;      /* what a launch takes longer if its schedule has no exact kernel */

const char *weft_schedule_name(int schedule) {
  static const char *const names[SCHEDULES] = {"one_shot", "two_shot", "bulk", "unfused"};
  return schedule >= 0 && schedule < SCHEDULES ? names[schedule] : NULL;
}

/* Results lie where the staged allreduce has them, since either may start while the other ends. */
static size_t staging_part(const weft_site *site) {
  return site->staging_bytes / (site->topology.domain_ranks + 1) / WEFT_LINE * WEFT_LINE;
}

/* Within a domain, only small calls are better unfused. */
size_t weft_sums_bytes(const weft_site *site) { return site->packet_area_bytes / (site->topology.domains > 1 ? 1 : 3); }

/* The bytes that the blocks' shares may have together. */
static size_t room_of(const weft_site *site, weft_row_schedule schedule) {
  if (schedule == WEFT_ROWS_ONE_SHOT) return site->packet_area_bytes / 2 / MAX(1, site->ranks - 1);
  if (schedule == WEFT_ROWS_TWO_SHOT) return site->packet_area_bytes / 4;
  return schedule == WEFT_ROWS_BULK ? staging_part(site) * site->ranks : weft_sums_bytes(site);
}

static double allreduce_time(const weft_algorithm *rules, const weft_site *site, size_t bytes) {
  weft_algorithm allreduce = {.collective = WEFT_ALLREDUCE};
  return rules->cost(&allreduce, &(weft_query){site, WEFT_ALLREDUCE, bytes});
}

/* Without the epilogue, which takes as long after any schedule. */
static double launch_time(const weft_site *site, row_launches launches, size_t row_bytes) {
  size_t bytes = launches.launch_rows * row_bytes,
         share = howmany(launches.launch_rows, (size_t)launches.blocks) * row_bytes;
  if (launches.schedule == WEFT_ROWS_BULK) return allreduce_time(&weft_bulk_rules, site, bytes);
  if (launches.schedule == WEFT_ROWS_UNFUSED)
    return weft_hop_time(site) + /* for the second turn */
           MIN(allreduce_time(&weft_one_shot_rules, site, bytes), allreduce_time(&weft_two_shot_rules, site, bytes));
  bool one_shot = launches.schedule == WEFT_ROWS_ONE_SHOT;
  double peers = site->ranks - 1, packet_bytes = one_shot ? 2 * peers : 4 * peers / site->ranks; /* for each of data */
  return (one_shot ? 1 : 2) * weft_hop_time(site) +
         MAX(packet_bytes * (double)share / block_packet_rate,
             weft_transfer_time(site, packet_bytes * (double)bytes, weft_link_model(site)->packet_rate, false));
}

/* A block of twice the usual size holds the widest row, and a smaller one a row that is as much shorter. */
static weft_status choose_threads(const weft_site *site, const weft_algorithm *algorithm, size_t row_bytes,
                                  int *threads) {
  size_t width = row_bytes / 2, warp = site->warp_size, usual = site->block_threads;
  size_t least = MAX(howmany(width * 2 * usual, (size_t)WEFT_MAX_ROW_WIDTH), 2 * warp);
  size_t for_two_units = MIN(howmany(width, (size_t)2 * WEFT_UNIT_ELEMENTS), usual);
  if (!*threads) *threads = (int)roundup(MAX(least, for_two_units), warp);
  WEFT_TRY(weft_check_grid(algorithm, site, (weft_shape){0, *threads}, false));
  WEFT_REQUIRE((size_t)*threads >= least, "threads is %d, but a row of %zu needs %zu; give more", *threads, width,
               roundup(least, warp));
  return WEFT_OK;
}

/* A block for each row, since the epilogue is bound by arithmetic. But half the places leave room for the next kernel
 * to start early. That is worth more on a GPU of its own, and to a schedule of several hops with few, short rows.
 * The arithmetic earns it half of the SMs, where other kernels get a third. */
static size_t most_blocks(const weft_site *site, const weft_algorithm *algorithm, size_t rows, row_launches launches) {
  size_t limit = weft_algorithm_block_limit(algorithm, site, launches.threads);
  bool brief = rows <= limit && 2 * launches.threads <= site->block_threads && launches.schedule != WEFT_ROWS_ONE_SHOT;
  size_t room = site->topology.ranks_per_device <= 2 ? site->resident_blocks * 8 / 5 : site->resident_blocks;
  return MIN(site->topology.ranks_per_device == 1 || brief ? limit / 2 : limit, room);
}

static weft_status choose_schedule(const weft_site *site, const weft_algorithm *algorithm, size_t rows,
                                   size_t row_bytes, row_launches *launches) {
  WEFT_TRY(choose_threads(site, algorithm, row_bytes, &launches->threads));
  size_t grain = (size_t)site->topology.domain_ranks * WEFT_LINE, room = room_of(site, launches->schedule);
  size_t limit = most_blocks(site, algorithm, rows, *launches), blocks = launches->blocks;
  if (!blocks) blocks = MAX(1, MIN(MIN(rows, limit), room / roundup(row_bytes, grain)));
  WEFT_TRY(weft_check_grid(algorithm, site, (weft_shape){launches->blocks ?: (int)blocks, launches->threads}, true));

  size_t most_rows = room / blocks / grain * grain / row_bytes * blocks;
  if (!most_rows)
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "the scratch is too small for %zu rows of %zu bytes by %s; raise WEFT_SCRATCH_BYTES", blocks,
                      row_bytes, weft_schedule_name(launches->schedule));
  launches->launch_rows = rows ? howmany(rows, howmany(rows, most_rows)) : 1;
  if (!launches->blocks) launches->blocks = (int)howmany(launches->launch_rows, howmany(launches->launch_rows, blocks));
  return WEFT_OK;
}

weft_status weft_rows_choose(const weft_epilogue *epilogue, size_t rows, size_t row_bytes,
                             const weft_call_options *options, row_launches *launches) {
  const weft_site *site = &epilogue->coll->site;
  const weft_algorithm *const *algorithms = epilogue->algorithms;
  if (site->topology.domains > 1) {
    *launches = (row_launches){WEFT_ROWS_UNFUSED};
    return choose_schedule(site, algorithms[WEFT_ROWS_UNFUSED], rows, row_bytes, launches);
  }
  weft_status status = WEFT_OK;
  double least = 0;
  for (weft_row_schedule s = 0; s <= WEFT_ROWS_UNFUSED; s++) {
    row_launches tried = {s, options->blocks, options->threads};
    if (options->algorithm && strcasecmp(options->algorithm, weft_schedule_name(s)) != 0) continue;
    if ((status = choose_schedule(site, algorithms[s], rows, row_bytes, &tried)) != WEFT_OK) continue;
    double each = launch_time(site, tried, row_bytes) + (epilogue->exact[s] ? 0 : inexact_kernel);
    double time = (double)MAX(1, howmany(rows, tried.launch_rows)) * each;
    if (least == 0 || time < least) *launches = tried, least = time;
  }
  if (least > 0) return WEFT_OK;
  WEFT_TRY(status);
  return WEFT_ERROR(WEFT_INVALID,
                    "the call names the algorithm \"%s\", which a call with an epilogue does not have; choose one of: "
                    "one_shot two_shot bulk unfused",
                    options->algorithm);
}

static const char *obstacle(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  return query->row_wise ? NULL : "it is for calls with an epilogue";
}

static void shape_is_planned(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  (void)self, (void)query, (void)shape;
}

static void divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  (void)self;
  weft_rows_task *rows = (weft_rows_task *)task;
  size_t row_bytes = (size_t)rows->units * 16;
  rows->threads = shape.threads;
  rows->block_rows = howmany(task->bytes / row_bytes, (size_t)shape.blocks);
  task->share = rows->block_rows * row_bytes;
  task->slice = weft_slice_of(task->share, task->ranks);
  task->results = task->staging + task->ranks * staging_part(query->site);
}

const weft_algorithm weft_epilogue_rules = {
    .size = sizeof(weft_algorithm),
    .collective = WEFT_ALLREDUCE,
    .max_threads = PACKET_THREADS,
    .obstacle = obstacle,
    .shape = shape_is_planned,
    .divide = divide,
};
