/* Each rank's input repeats a short pattern, so the host works out only one period of a result, in plain arithmetic. */
#include <err.h>
#include <string.h>
#include <sys/param.h>
#include <weft/device/convert.h>
#include <weft/support.h>

#include "tools/bench/bench.h"
#include "tools/cli/job.h"
#include "tools/cli/pattern.h"

/* Primes, so that data from the wrong place in the right buffer shows. */
enum { PERIOD = 1021, OTHER_PERIOD = 1019 };

enum { EVERY_RANK = -1, LARGEST_OPERAND = 15, MOST_HALVINGS = 14 };

typedef struct workspace {
  uint64_t pattern[PERIOD], wrong;
} workspace;

struct checker {
  weft_comm *comm;
  weft_stream stream;
  weft_shape shape;
  workspace *device;
  uint64_t seed; /* of a group's first call; the others have the numbers after it */
};

checker *checker_create(weft_comm *comm, weft_stream stream) {
  checker *k = malloc(sizeof *k);
  if (!k) err(1, "cannot check results");
  weft_device_info device;
  check(weft_device_describe(weft_comm_device(comm), &device));
  *k = (checker){comm, stream, {device.processors, device.block_threads}};
  check(weft_alloc(sizeof *k->device, (void **)&k->device));
  check(weft_kernel_load(&write_pattern, k->shape.threads, NULL));
  check(weft_kernel_load(&compare_pattern, k->shape.threads, NULL));
  return k;
}

void checker_destroy(checker *k) {
  check(weft_free(k->device));
  free(k);
}

static uint64_t random_bits(uint64_t seed, int rank, uint32_t phase) {
  return scramble(seed << 32 ^ (uint64_t)rank << 16 ^ phase);
}

static uint64_t encode(double value, weft_type type) {
  uint64_t bits;
  if (weft_fits_f32(type)) return weft_from_float((float)value, type);
  if (weft_is_integer(type)) return (uint64_t)(int64_t)value;
  return memcpy(&bits, &value, sizeof bits), bits;
}

/* The type holds every multiple of its unit up to this many. */
static double unit_of(weft_type type) { return weft_is_b15(type) ? 1.0 / 16 : 1; }
static int exact_units(weft_type type) {
  if (weft_is_fp8(type)) return type == WEFT_E5M2 || type == WEFT_E5M2_FNUZ ? 8 : 15;
  return type == WEFT_BF16 || weft_type_bytes(type) == 1 ? 127 : 2048;
}

static double factor_of(const bench_case *c, int rank) {
  if (c->op != WEFT_PREMULTIPLIED_SUM) return 1;
  return (weft_is_integer(c->type) ? 1 : 0.25) * (1 + rank % 2);
}

uint64_t factor_bits(const bench_case *c) { return encode(factor_of(c, c->rank), c->type); }

/* Signs, and on up to three ranks a factor of two. e4m3b15 has no 1, so there every rank halves the product. */
static double multiplicand(const bench_case *c, uint64_t bits, int turn) {
  bool scales = c->type == WEFT_E4M3B15 || (turn < 3 && bits % 2);
  return !scales ? 1 : weft_is_integer(c->type) ? 2 : 0.5;
}

/* Small enough that no partial result is rounded. Where the type has no room for all ranks, they take turns. */
static double operand(const bench_case *c, uint64_t seed, int rank, uint32_t phase) {
  uint64_t bits = random_bits(seed, rank, phase);
  bool is_signed = !weft_is_integer(c->type) || weft_is_signed_integer(c->type);
  int sign = is_signed && bits >> 63 ? -1 : 1, turn = (int)((rank + phase) % c->ranks);
  if (c->op == WEFT_PRODUCT) return sign * multiplicand(c, bits, turn);
  int room = exact_units(c->type) / (c->op == WEFT_PREMULTIPLIED_SUM ? 2 : 1);
  bool adds = c->op != WEFT_MIN && c->op != WEFT_MAX;
  int largest = MIN(LARGEST_OPERAND, adds ? MAX(room / c->ranks, turn < room) : room);
  return unit_of(c->type) * (sign * (int)(bits % (largest + 1)));
}

weft_status check_exactness(const bench_case *c, bool other_library) {
  if (!weft_reduces(c->operation)) return WEFT_OK;
  if (c->op == WEFT_PRODUCT && c->type == WEFT_E4M3B15 && c->ranks > MOST_HALVINGS)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "a product of e4m3b15 can be checked on up to %d ranks", MOST_HALVINGS);
  if (c->op == WEFT_AVERAGE && other_library && !weft_is_integer(c->type) && !powerof2(c->ranks))
    return WEFT_ERROR(WEFT_UNSUPPORTED, "another library may round 1/%d, so its average cannot be checked", c->ranks);
  return WEFT_OK;
}

static double reduction(const bench_case *c, uint64_t seed, uint32_t phase) {
  double result = factor_of(c, 0) * operand(c, seed, 0, phase);
  for (int r = 1; r < c->ranks; r++) {
    double next = factor_of(c, r) * operand(c, seed, r, phase);
    if (c->op == WEFT_PRODUCT) result *= next;
    else if (c->op == WEFT_MIN) result = MIN(result, next);
    else if (c->op == WEFT_MAX) result = MAX(result, next);
    else result += next;
  }
  return c->op == WEFT_AVERAGE ? result / c->ranks : result;
}

static uint64_t element_bits(const bench_case *c, uint64_t seed, int source, uint32_t phase) {
  if (!weft_reduces(c->operation)) return random_bits(seed, source, phase);
  return encode(source == EVERY_RANK ? reduction(c, seed, phase) : operand(c, seed, source, phase), c->type);
}

/* Runs a kernel over `parts` of `buffer`, with the pattern of the source's input from part `first` on. */
static void run_pattern(checker *k, const weft_kernel *kernel, const bench_case *c, int call, char *buffer, int parts,
                        int source, int first) {
  pattern_args args = {buffer,
                       parts * c->count,
                       (uint32_t)weft_type_bytes(c->type),
                       c->count % PERIOD ? PERIOD : OTHER_PERIOD,
                       k->device->pattern,
                       &k->device->wrong};
  uint64_t pattern[PERIOD];
  size_t used = MIN(args.period, args.count);
  for (size_t i = 0; i < used; i++)
    pattern[i] = element_bits(c, k->seed + call, source, (first * c->count + i) % args.period);
  weft_shape shape = {(int)MIN(args.count / k->shape.threads + 1, (size_t)k->shape.blocks), k->shape.threads};
  check(weft_memcpy(k->device->pattern, pattern, used * sizeof *pattern, k->stream));
  check(weft_launch(kernel, shape, &args, k->stream));
  check(weft_stream_synchronize(k->stream));
}

void fill_buffers(checker *k, const bench_case *c, const buffers *at) {
  size_t out_bytes = (weft_out_has_parts(c->operation) ? c->ranks : 1) * part_bytes(c);
  k->seed += MOST_IN_GROUP;
  for (int i = 0; i < c->group; i++) {
    check(weft_memset(at[i].out, 0xff, out_bytes, k->stream));
    run_pattern(k, &write_pattern, c, i, at[i].in, weft_in_has_parts(c->operation) ? c->ranks : 1, c->rank, 0);
  }
}

static int source_of(const bench_case *c, int part) {
  if (weft_reduces(c->operation)) return EVERY_RANK;
  if (weft_from_root(c->operation)) return c->root;
  return c->operation == SENDRECV ? (c->rank + c->ranks - 1) % c->ranks : part;
}

uint64_t count_wrong(checker *k, const bench_case *c, const buffers *at) {
  int parts = weft_to_root(c->operation) && c->rank != c->root ? 0 : weft_out_has_parts(c->operation) ? c->ranks : 1;
  check(weft_memset(&k->device->wrong, 0, sizeof k->device->wrong, k->stream));
  for (int i = 0; i < c->group; i++)
    for (int part = 0; part < parts; part++)
      run_pattern(k, &compare_pattern, c, i, at[i].out + part * part_bytes(c), 1, source_of(c, part),
                  weft_in_has_parts(c->operation) ? c->rank : 0);
  int ranks = weft_comm_ranks(k->comm);
  uint64_t mine, all[ranks], total = 0;
  check(weft_memcpy(&mine, &k->device->wrong, sizeof mine, k->stream));
  check(weft_stream_synchronize(k->stream));
  check(weft_comm_status(k->comm));
  check(weft_bootstrap_allgather(weft_comm_bootstrap(k->comm), &mine, all, sizeof mine));
  for (int r = 0; r < ranks; r++) total += all[r];
  return total;
}
