/* Groups of warps and of lanes, and block scaling over them. */
#include <math.h>
#include <stdlib.h>

#include "tests/device/fused_kernels.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

static void side_by_side(rank *r) {
  uint64_t wrong = 0;
  group_args args = {0};
  OK(weft_alloc(sizeof wrong, (void **)&args.wrong));
  upload(r, args.wrong, &wrong, sizeof wrong);
  OK(weft_launch(r->argument ? &warps_side_by_side : &lanes_side_by_side, (weft_shape){2, 5 * warp_size(r)}, &args,
                 r->stream));
  download(r, &wrong, args.wrong, sizeof wrong);
  EXPECT_THAT(!wrong, "%lu values were wrong", wrong);
  OK(weft_free(args.wrong));
}

Test(groups, several_warps_on_a_barrier_of_their_own) {
  RUN(side_by_side, 1, true);
  if (on_cpu() && !SANITIZED) RUN(side_by_side, 1, true, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}

static void after_waits(rank *r) {
  uint64_t words[3] = {0}, *on_device;
  OK(weft_alloc(sizeof words, (void **)&on_device));
  upload(r, on_device, words, sizeof words);
  group_args args = {on_device, on_device + 1, weft_comm_watch(r->comm)};
  OK(weft_launch(&warps_after_waits, (weft_shape){2, 5 * warp_size(r)}, &args, r->stream));
  download(r, words, on_device, sizeof words);
  EXPECT_THAT(!words[0], "%lu values were wrong", words[0]);
  EXPECT(words[1] == GROUP_TURNS && words[2] == GROUP_TURNS);
  OK(weft_free(on_device));
}

Test(groups, several_warps_meet_after_some_lanes_have_waited) { RUN(after_waits, 1); }

Test(groups, parts_of_a_warp) {
  RUN(side_by_side, 1, false);
  if (on_cpu() && !SANITIZED) RUN(side_by_side, 1, false, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}

enum { THREADS = 512, VALUES = THREADS * SCALED_VALUES };

typedef struct scaled {
  float values[VALUES], restored[VALUES], scales[THREADS];
  uint8_t codes[VALUES];
} scaled;

static void check_block(const scaled *s, const scale_args *args, size_t first, size_t count) {
  float most = 0x1p-100F, largest = (float)decode(encode(1e30, args->type), args->type);
  for (size_t i = first; i < first + count; i++)
    most = isnan(s->values[i]) || isnan(most) ? NAN : fmaxf(most, fabsf(s->values[i]));
  float scale = most / largest, inverse = largest / most;
  if (args->power_of_two) scale = (float)exp2(ceil(log2((double)scale))), inverse = 1 / scale;
  for (size_t i = first; i < first + count; i++) {
    if (!isfinite(most)) {
      EXPECT_THAT(!isfinite(s->restored[i]), "value %zu hides that its block is not finite", i);
      continue;
    }
    EXPECT_THAT(s->scales[i / SCALED_VALUES] == scale, "value %zu has the scale %a, not %a", i,
                s->scales[i / SCALED_VALUES], scale);
    EXPECT_THAT(s->codes[i] == encode(s->values[i] * inverse, args->type), "value %zu has the wrong %s", i,
                weft_type_name(args->type));
    EXPECT(s->restored[i] == (float)decode(s->codes[i], args->type) * scale);
    EXPECT(fabsf(s->restored[i] - s->values[i]) <= most / 8);
  }
}

static void scaling(rank *r) {
  scaled *host = calloc(1, sizeof *host), *device;
  int warp = warp_size(r), threads = 2 * warp;
  for (int i = 1024; i < VALUES; i++) /* after blocks of zeros */
    host->values[i] = ldexpf((float)decode(random_element(mix(i), WEFT_F32), WEFT_F32), i / 64 % 50 - 25);
  host->values[1500] = NAN, host->values[2500] = -INFINITY, host->values[3500] = 0x1.cp40F;
  OK(weft_alloc(sizeof *device, (void **)&device));
  upload(r, device, host, sizeof *host);
  for (int i = 0; i < (SANITIZED ? 6 : 36); i++) {
    int lanes = (int[]){warp / 2, 0, 1}[(i + i / 6) % 3];
    scale_args args = {device->values,    device->scales, device->restored, device->codes,
                       WEFT_E4M3 + i % 6, lanes,          (i + i / 18) % 2};
    OK(weft_launch(&scale_blocks, (weft_shape){THREADS / threads, threads}, &args, r->stream));
    download(r, host, device, sizeof *host);
    size_t block = (size_t)(lanes ? lanes : threads) * SCALED_VALUES;
    for (size_t first = 0; first < VALUES; first += block) check_block(host, &args, first, block);
  }
  OK(weft_free(device));
  free(host);
}

Test(scaling, over_a_thread_some_lanes_or_a_block_by_f32_or_a_power_of_two) { RUN(scaling, 1); }
