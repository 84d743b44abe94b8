/* The data path against the model, with every operand at an offset of its own. The whole arena is compared after each
 * call, so a byte that is written outside a destination shows. */
#include <math.h>
#include <string.h>

#include "tests/device/path_kernels.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

enum { LONGEST = 12288, PLACE = LONGEST + 64, INBOX = 2 * LONGEST };

typedef struct arena {
  char from[MOST_OPERANDS][PLACE], to[MOST_OPERANDS][PLACE];
  uint64_t factors[MOST_OPERANDS];
} arena;

typedef struct trial {
  rank *r;
  uint64_t seed;
  arena *device, wanted, got;
  char *packets;
  path_args args;
  weft_shape shape;
} trial;

static trial *open_trial(rank *r) {
  static trial t;
  t.r = r;
  OK(weft_alloc(sizeof *t.device, (void **)&t.device));
  OK(weft_alloc((size_t)MOST_OPERANDS * INBOX, (void **)&t.packets));
  for (size_t i = 0; i < sizeof t.wanted; i++) ((char *)&t.wanted)[i] = (char)mix(i);
  return &t;
}

static void close_trial(trial *t) {
  OK(weft_free(t->packets));
  OK(weft_free(t->device));
}

static char *on_host(trial *t, const char *device) { return (char *)&t->wanted + (device - (char *)t->device); }

/* Blocks of whole warps store together on a GPU, and the others cannot. A long call gives a thread many units. */
static void draw_call(trial *t, int sources, int targets, size_t element) {
  static const int threads[] = {1, 5, 32, 32, 48, 64};
  uint64_t *seed = &t->seed;
  t->shape = (weft_shape){1 + (int)draw(seed, 2), threads[draw(seed, sizeof threads / sizeof *threads)]};
  size_t longest = draw(seed, 3) ? 1200 : on_cpu() ? 40 : LONGEST, bytes = draw(seed, longest / element) * element;
  path_args a = {.targets = targets,
                 .sources = sources,
                 .own = (int)draw(seed, sources),
                 .bytes = bytes,
                 .total = sources * bytes,
                 .packets = draw(seed, 2) ? t->packets : NULL,
                 .inbox = INBOX,
                 .flag = t->args.flag + 1,
                 .watch = weft_comm_watch(t->r->comm)};
  bool aligned_sources = !draw(seed, 3), aligned_targets = !draw(seed, 3);
  for (int i = 0; i < MOST_OPERANDS; i++) {
    a.from[i] = t->device->from[i] + 16 + (aligned_sources ? 0 : draw(seed, 16));
    a.to[i] = t->device->to[i] + 16 + (aligned_targets ? 0 : draw(seed, 16));
  }
  t->args = a;
}

static void launch(trial *t, const weft_kernel *kernel) {
  upload(t->r, t->device, &t->wanted, sizeof t->wanted);
  OK(weft_launch(kernel, t->shape, &t->args, t->r->stream));
  download(t->r, &t->got, t->device, sizeof t->got);
}

static void compare(const trial *t) {
  const path_args *a = &t->args;
  const char *got = (const char *)&t->got, *wanted = (const char *)&t->wanted;
  if (!memcmp(got, wanted, sizeof t->got)) return;
  size_t at = 0;
  while (got[at] == wanted[at]) at++;
  EXPECT_THAT(false,
              "call %u, a %s of %d x %zu bytes of %s, accumulation %d%s%s, by %d threads: byte %zu of place %zu is "
              "%#x, not %#x",
              a->flag, weft_op_name(a->how.op), a->sources, a->bytes, weft_type_name(a->how.type), a->how.accumulation,
              a->weights.factors || a->weights.divisor ? ", weighted" : "", a->packets ? ", by packets" : "",
              t->shape.threads, at % PLACE, at / PLACE, (uint8_t)got[at], (uint8_t)wanted[at]);
}

/* What an earlier call has left in a destination must not pass for this one's result. */
static void renew(trial *t, char *source) {
  for (size_t i = 0; i < t->args.bytes; i++) on_host(t, source)[i] = (char)mix(++t->seed);
}

static void copy_once(trial *t) {
  const path_args *a = &t->args;
  renew(t, a->from[0]);
  launch(t, &copy_to_all);
  for (int i = 0; i < a->targets; i++) memcpy(on_host(t, a->to[i]), on_host(t, a->from[0]), a->bytes);
  compare(t);
}

static void copies(rank *r) {
  trial *t = open_trial(r);
  for (size_t i = 0; i < 2UL * 16 * 16; i++) {
    draw_call(t, 1, 1 + (int)draw(&t->seed, 3), 1);
    t->args.from[0] = t->device->from[0] + 16 + i % 16;
    t->args.to[0] = t->device->to[0] + 16 + i / 16 % 16;
    t->args.packets = i / 256 ? t->packets : NULL;
    copy_once(t);
  }
  for (size_t i = 0; i < 34UL * 16; i++) {
    draw_call(t, 1, 1 + (int)draw(&t->seed, 3), 1);
    t->args.to[0] = t->device->to[0] + 16 + i % 16;
    t->args.bytes = i / 16;
    copy_once(t);
  }
  close_trial(t);
}

Test(path, copies_between_any_two_offsets_and_with_any_tail) { RUN(copies, 1); }

static void slices(rank *r) {
  trial *t = open_trial(r);
  path_args *a = &t->args;
  for (int i = 0; i < 40 * MOST_OPERANDS; i++) {
    int count = 1 + i % MOST_OPERANDS;
    draw_call(t, count, count, draw(&t->seed, 2) ? 16 : 1);
    a->total -= draw(&t->seed, 1 + (draw(&t->seed, 2) ? a->bytes : a->total));
    if (draw(&t->seed, 2)) a->own = -1;
    for (int s = 0; s < count; s++) renew(t, a->from[s]);
    launch(t, &copy_pairwise);
    for (size_t s = 0, left = a->total; left; s++) {
      size_t bytes = left < a->bytes ? left : a->bytes;
      if ((int)s != a->own) memcpy(on_host(t, a->to[s]), on_host(t, a->from[s]), bytes);
      left -= bytes;
    }
    compare(t);
  }
  close_trial(t);
}

Test(path, copies_slices_of_which_the_last_are_short_or_empty) { RUN(slices, 1); }

/* Every fourth float is made of zeros, infinities and any bits at all. In some calls a few are subnormal. */
static uint64_t draw_element(trial *t, size_t index, weft_type type) {
  uint64_t random = mix(++t->seed), any = random >> (64 - 8 * weft_type_bytes(type));
  if (weft_is_integer(type)) return extreme_integer(random, index, type);
  if (index % 16 == 3 && t->args.flag % 2) return (any & encode(-0.0, type)) | random % 8;
  if (index % 4 != 1) return random_element(random, type);
  double special[] = {0.0, -0.0, 0.0, -0.0, INFINITY, -INFINITY, NAN};
  return random % 2 ? any : encode(special[random / 2 % (index % 8 == 1 ? 4 : 7)], type);
}

/* As a collective would give them. */
static void weigh(trial *t, weft_op op, uint64_t *factors) {
  path_args *a = &t->args;
  weft_type type = a->how.type, wide = type == WEFT_F64 ? WEFT_F64 : WEFT_F32;
  if (op == WEFT_AVERAGE && a->sources > 1)
    a->weights.divisor = weft_is_integer(type) ? (uint64_t)a->sources : encode(a->sources, wide);
  if (op == WEFT_PREMULTIPLIED_SUM) a->weights.factors = t->device->factors;
  for (int s = 0; s < a->sources; s++) {
    factors[s] = random_element(mix(++t->seed), type);
    t->wanted.factors[s] = weft_is_integer(type) ? factors[s] : encode(decode(factors[s], type), wide);
  }
}

static void reduce_once(trial *t, const weft_kernel *kernel, weft_reduction how, int sources) {
  static uint64_t results[LONGEST];
  static const int domains[MOST_OPERANDS];
  uint64_t operands[MOST_OPERANDS], factors[MOST_OPERANDS];
  path_args *a = &t->args;
  size_t element = weft_type_bytes(how.type);
  draw_call(t, sources, 1 + (int)draw(&t->seed, 3), element);
  if (!draw(&t->seed, 3)) a->to[0] = a->from[draw(&t->seed, sources)];
  a->how = how;
  if (how.op > WEFT_MAX) a->how.op = WEFT_SUM;
  weigh(t, how.op, factors);
  for (size_t i = 0; i < a->bytes / element; i++) {
    for (int s = 0; s < sources; s++) {
      operands[s] = draw_element(t, i, how.type);
      memcpy(on_host(t, a->from[s]) + i * element, &operands[s], element);
    }
    set_element(results, i, how.type, reduce_over_ranks(operands, factors, domains, sources, how, false));
  }
  launch(t, kernel);
  for (int i = 0; i < a->targets; i++) memcpy(on_host(t, a->to[i]), results, a->bytes);
  compare(t);
}

static void sums(rank *r) {
  trial *t = open_trial(r);
  for (int i = 0; i < 16 * 3 * MOST_OPERANDS; i++) {
    int sources = 1 + i % MOST_OPERANDS;
    weft_op op = i % 2 && !(sources & (sources - 1)) ? WEFT_AVERAGE : WEFT_SUM;
    reduce_once(t, &sum_sources, (weft_reduction){(weft_type)(i % 3), op}, sources);
  }
  close_trial(t);
}

Test(path, makes_the_common_sums_of_any_number_of_sources) { RUN(sums, 1); }

static void reductions(rank *r) {
  trial *t = open_trial(r);
  for (int i = 0; i < TYPES * COLLECTIVE_OPS * ACCUMULATIONS; i++) {
    weft_reduction how = {i % TYPES, i / TYPES % COLLECTIVE_OPS, i / TYPES / COLLECTIVE_OPS};
    if (weft_reduction_check(how) != WEFT_OK) continue;
    for (int sources = 1; sources <= MOST_OPERANDS; sources += how.accumulation ? 4 : 1)
      reduce_once(t, &reduce_sources, how, sources);
  }
  close_trial(t);
}

Test(path, makes_every_reduction_of_any_number_of_sources) { RUN(reductions, 1); }
