#include "algorithms/collectives/fused/rules.h"

#include <math.h>
#include <strings.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/choice.h"
#include "algorithms/collectives/select/model.h"

/* Fitted to an H100, in the units of link_model. */
static const double block_packet_rate = 5e4; /* at which one block writes packets and then reads as many */
static const double block_read_rate = 1.45e5;
static const double second_launch = 1.5;
static const double inexact_kernel = 3; /* what a launch takes longer if its schedule has no exact kernel */

enum { LEAST_ROWS_FOR_TEAMS = 9 }; /* of a block */

const char *weft_schedule_name(int schedule) {
  static const char *const names[SCHEDULES] = {"one_shot", "two_shot", "bulk", "unfused"};
  return schedule >= 0 && schedule < SCHEDULES ? names[schedule] : NULL;
}

/* Within a domain, only small calls are better unfused. */
size_t weft_sums_bytes(const weft_site *site) { return site->packet_area_bytes / (site->topology.domains > 1 ? 1 : 3); }

/* The bytes that the blocks' shares may have together. */
static size_t room_of(const weft_site *site, weft_row_schedule schedule) {
  if (schedule == WEFT_ROWS_ONE_SHOT) return site->packet_area_bytes / 2 / MAX(1, site->ranks - 1);
  if (schedule == WEFT_ROWS_TWO_SHOT) return site->packet_area_bytes / 4;
  return schedule == WEFT_ROWS_BULK ? weft_staging_part(site) * site->ranks : weft_sums_bytes(site);
}

/* A launch's times leave out the epilogue, which takes as long after any schedule. `share` is a block's bytes. */
static double allreduce_time(const weft_algorithm *rules, weft_query launch, weft_memory_kind memory) {
  launch.memory = memory;
  return rules->cost(&(weft_algorithm){.collective = WEFT_ALLREDUCE}, &launch);
}

static double packet_time(const weft_query *launch, size_t share, double for_each_byte) {
  double rate = weft_link_model(launch->site)->packet_rate;
  return MAX(for_each_byte * (double)share / block_packet_rate,
             weft_transfer_time(launch->site, for_each_byte * (double)launch->bytes, rate, false));
}

/* By the schedule itself, with inputs that are within reach or not. */
static double shared_time(const weft_query *launch, weft_row_schedule schedule, size_t share, bool reached) {
  double ranks = launch->site->ranks, hop = weft_hop_time(launch->site);
  if (schedule == WEFT_ROWS_BULK)
    return allreduce_time(&weft_bulk_rules, *launch, reached ? WEFT_MEMORY_REGISTERED : WEFT_MEMORY_PLAIN);
  if (schedule == WEFT_ROWS_ONE_SHOT) return hop + packet_time(launch, share, 2 * (ranks - 1));
  if (!reached) return 2 * hop + packet_time(launch, share, 4 * (ranks - 1) / ranks);
  return weft_pull_time(launch, (double)launch->bytes / ranks) + packet_time(launch, share, 2);
}

/* For whole rows from every input. */
static double pulled_time(const weft_query *launch, size_t share) {
  const weft_site *site = launch->site;
  if (site->ranks == 1 || site->ranks > WEFT_MOST_PULLED) return INFINITY;
  return MAX(weft_pull_time(launch, (double)launch->bytes),
             weft_pull_time(launch, 0) + site->ranks * (double)share / block_read_rate) +
         weft_hop_time(site) / 2;
}

static double launch_time(weft_query launch, row_launches launches, size_t row_bytes) {
  size_t share = howmany(launches.launch_rows, (size_t)launches.blocks) * row_bytes;
  launch.bytes = launches.launch_rows * row_bytes;
  if (launches.schedule == WEFT_ROWS_UNFUSED)
    return second_launch + weft_hop_time(launch.site) +
           MIN(allreduce_time(&weft_one_shot_rules, launch, launch.memory),
               allreduce_time(&weft_pull_packets_rules, launch, launch.memory));
  double reached = MIN(pulled_time(&launch, share), shared_time(&launch, launches.schedule, share, true));
  return weft_time_for_memory(&launch,
                              (memory_times){shared_time(&launch, launches.schedule, share, false), reached, reached});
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

/* Only the built-in epilogues' exact kernels for bulk can take two rows at a time. */
static bool can_form_teams(const weft_epilogue *epilogue, weft_row_schedule schedule, size_t units) {
  return epilogue->number < BUILT_IN_EPILOGUES && schedule == WEFT_ROWS_BULK && epilogue->exact[schedule] &&
         units % ((size_t)2 * epilogue->coll->site.warp_size) == 0;
}

const weft_algorithm *weft_rows_algorithm(const weft_epilogue *epilogue, const weft_rows_call *call,
                                          row_launches launches) {
  size_t units = call->width / WEFT_UNIT_ELEMENTS, threads = launches.threads;
  bool fits = units == 2 * threads || (units == threads && can_form_teams(epilogue, launches.schedule, units));
  bool exact = fits && call->aligned && call->rows * units <= UINT32_MAX;
  return (exact ? epilogue->exact[launches.schedule] : NULL) ?: epilogue->algorithms[launches.schedule];
}

/* A block with many rows gains more from a second team than from the next kernel's early start. */
static void add_team(const weft_epilogue *epilogue, size_t rows, size_t units, row_launches *launches) {
  const weft_site *site = &epilogue->coll->site;
  const weft_algorithm *algorithm = epilogue->algorithms[launches->schedule];
  row_launches doubled = {launches->schedule, .threads = 2 * launches->threads};
  size_t blocks = (size_t)launches->blocks ?: most_blocks(site, algorithm, rows, *launches);
  if (rows >= LEAST_ROWS_FOR_TEAMS * blocks && units == (size_t)doubled.threads &&
      doubled.threads <= 2 * site->block_threads && can_form_teams(epilogue, launches->schedule, units) &&
      blocks <= most_blocks(site, algorithm, rows, doubled))
    launches->threads = doubled.threads;
}

static weft_status choose_schedule(const weft_epilogue *epilogue, size_t rows, size_t row_bytes,
                                   row_launches *launches) {
  const weft_site *site = &epilogue->coll->site;
  const weft_algorithm *algorithm = epilogue->algorithms[launches->schedule];
  bool named = launches->threads;
  WEFT_TRY(choose_threads(site, algorithm, row_bytes, &launches->threads));
  if (!named) add_team(epilogue, rows, row_bytes / 16, launches);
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
  if (site->topology.domains > 1) {
    *launches = (row_launches){WEFT_ROWS_UNFUSED};
    return choose_schedule(epilogue, rows, row_bytes, launches);
  }
  weft_query allreduce = {site, WEFT_ALLREDUCE, .memory = options->memory};
  weft_status status = WEFT_OK;
  double least = 0;
  for (weft_row_schedule s = 0; s <= WEFT_ROWS_UNFUSED; s++) {
    row_launches tried = {s, options->blocks, options->threads};
    if (options->algorithm && strcasecmp(options->algorithm, weft_schedule_name(s)) != 0) continue;
    if ((status = choose_schedule(epilogue, rows, row_bytes, &tried)) != WEFT_OK) continue;
    double each = launch_time(allreduce, tried, row_bytes) + (epilogue->exact[s] ? 0 : inexact_kernel);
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

static bool overwrites_input(const weft_rows_task *rows) {
  uintptr_t in = (uintptr_t)rows->task.in - rows->first_row * rows->units * 16;
  for (int k = 0; k < WEFT_MAX_ROW_OUTPUTS; k++)
    if ((uintptr_t)rows->outputs[k].data == in) return true;
  return false;
}

static void divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  (void)self;
  weft_rows_task *rows = (weft_rows_task *)task;
  size_t row_bytes = (size_t)rows->units * 16;
  rows->threads = shape.threads;
  rows->block_rows = howmany(task->bytes / row_bytes, (size_t)shape.blocks);
  task->share = rows->block_rows * row_bytes;
  task->slice = weft_slice_of(task->share, task->ranks);
  /* Results lie where the staged allreduce has them, since either may start while the other ends. */
  task->results = task->staging + task->ranks * weft_staging_part(query->site);
  weft_query launch = {query->site, WEFT_ALLREDUCE, task->bytes};
  task->pulls_whole = rows->schedule != WEFT_ROWS_UNFUSED &&
                      pulled_time(&launch, task->share) < shared_time(&launch, rows->schedule, task->share, true);
  if (task->call.in > WEFT_NOT_NEEDED && overwrites_input(rows)) task->call.in |= WEFT_OVERWRITTEN;
  /* One shot has no slices to pull, and so need not wait for its peers. */
  if (rows->schedule == WEFT_ROWS_ONE_SHOT && (!task->pulls_whole || task->call.in & WEFT_OVERWRITTEN))
    task->call.in = WEFT_OUT_OF_REACH;
}

const weft_algorithm weft_epilogue_rules = {
    .size = sizeof(weft_algorithm),
    .collective = WEFT_ALLREDUCE,
    .max_threads = PACKET_THREADS,
    .obstacle = obstacle,
    .shape = shape_is_planned,
    .divide = divide,
};
