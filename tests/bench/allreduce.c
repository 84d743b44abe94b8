/* Checks and times an allreduce in a graph: weft's, or that of any library with NCCL's interface. */
#include <dlfcn.h>
#include <err.h>
#include <getopt.h>
#include <string.h>
#include <sys/param.h>
#include <weft/coll.h>
#include <weft/device/convert.h>

#include "bindings/nccl/abi.h"
#include "tests/bench/timing.h"

static const char usage[] =
    "usage: weft run -n RANKS allreduce [OPTION]... [BYTES[:ALGORITHM[:BLOCKS[:THREADS]]]]...\n"
    "  --type     sum this float type of up to 32 bits instead of f16\n"
    "  --native   accumulate in that type\n"
    "  --window   register the buffers\n"
    "  --library  measure this libnccl.so instead of weft, on f16\n";

typedef struct bench {
  weft_comm *comm;
  weft_coll *coll;
  void *library; /* NULL for weft */
  ncclComm_t peer;
  weft_stream stream;
  bool windows;
  weft_type type;
  weft_accumulation accumulation;
  void *in, *out;
} bench;

static void *symbol(const bench *b, const char *name) {
  void *found = dlsym(b->library, name);
  if (!found) errx(1, "%s", dlerror());
  return found;
}

#define PEER(b, name, ...)                                                     \
  do {                                                                         \
    ncclResult_t result = ((__typeof__(name) *)symbol(b, #name))(__VA_ARGS__); \
    if (result != ncclSuccess) errx(1, "%s returned %d", #name, result);       \
  } while (0)

static void join_peer(bench *b, const char *path) {
  if (!(b->library = dlopen(path, RTLD_NOW))) errx(1, "%s", dlerror());
  ncclUniqueId id = {{0}};
  if (weft_comm_rank(b->comm) == 0) PEER(b, ncclGetUniqueId, &id);
  check(weft_bootstrap_broadcast(weft_comm_bootstrap(b->comm), &id, sizeof id, 0));
  PEER(b, ncclCommInitRank, &b->peer, weft_comm_ranks(b->comm), id, weft_comm_rank(b->comm));
}

static void *allocate(const bench *b, size_t bytes) {
  void *buffer;
  weft_window *window;
  ncclWindow_t peer_window;
  bytes = roundup(bytes + 1, (size_t)2 << 20);
  if (b->library) PEER(b, ncclMemAlloc, &buffer, bytes);
  else check(weft_alloc(bytes, &buffer));
  if (b->windows && b->library) PEER(b, ncclCommWindowRegister, b->peer, buffer, bytes, &peer_window, /*symmetric*/ 1);
  if (b->windows && !b->library) check(weft_window_register(b->comm, buffer, bytes, &window));
  return buffer;
}

/* Values whose sum is exact in any order: whole numbers below 16 where the type has room, or else a sixteenth, minus
 * that, or 0, of which even FP8 can add eight. */
static float value(weft_type type, int rank, size_t i) {
  uint32_t bits = (uint32_t)i * 2654435761U + rank * 0x9e3779b9U;
  if (type == WEFT_F16 || type == WEFT_F32) return (float)(bits >> 28);
  return (float)((int)((bits >> 16) % 3) - 1) / 16;
}

static void fill(const bench *b, char *host, size_t count) {
  size_t element = weft_type_bytes(b->type);
  for (size_t i = 0; i < count; i++)
    weft_convert(host + i * element, b->type, &(float){value(b->type, weft_comm_rank(b->comm), i)}, WEFT_F32, 1);
  check(weft_memcpy(b->in, host, element * count, b->stream));
  check(weft_memset(b->out, 0xff, element * count, b->stream));
  check(weft_stream_synchronize(b->stream));
}

static void verify(const bench *b, char *host, size_t count) {
  int ranks = weft_comm_ranks(b->comm);
  size_t element = weft_type_bytes(b->type);
  check(weft_memcpy(host, b->out, element * count, b->stream));
  check(weft_stream_synchronize(b->stream));
  for (size_t i = 0; i < count; i++) {
    float sum = 0, got;
    for (int r = 0; r < ranks; r++) sum += value(b->type, r, i);
    weft_convert(&got, WEFT_F32, host + i * element, b->type, 1);
    if (got != sum) errx(1, "element %zu of %zu is %g, not %g", i, count, got, sum);
  }
}

static void call(const bench *b, size_t count, const weft_call_options *options) {
  if (b->library) PEER(b, ncclAllReduce, b->in, b->out, count, ncclFloat16, ncclSum, b->peer, b->stream);
  else check(weft_allreduce(b->coll, b->in, b->out, count, b->type, WEFT_SUM, b->stream, options));
}

static void measure(const bench *b, size_t bytes, weft_call_options options) {
  size_t count = bytes / weft_type_bytes(b->type);
  options.accumulation = b->accumulation;
  int calls = strcmp(weft_target(), "cpu") == 0 ? 2 : bytes <= 1 << 20 ? 100 : 10;
  char *host = malloc(bytes + 1);
  fill(b, host, count);
  call(b, count, &options); /* a peer may connect in its first call */
  check(weft_graph_begin(b->stream));
  for (int i = 0; i < calls; i++) call(b, count, &options);
  double each = time_capture(b->comm, b->stream) / calls;
  verify(b, host, count);
  free(host);
  if (!b->library) check(weft_coll_choice(b->coll, &(weft_call){.count = count, .type = b->type}, &options, &options));
  if (weft_comm_rank(b->comm) == 0)
    printf("%5d %-7s%10zu  %-10s%6d%8d%10.2f\n", weft_comm_ranks(b->comm), b->windows ? "window" : "plain", bytes,
           b->library ? "peer" : options.algorithm, options.blocks, options.threads, each);
}

static size_t number(const char *text) {
  char *end = NULL;
  long long parsed = text && *text ? strtoll(text, &end, 10) : 0;
  if (parsed < 0 || (end && *end)) errx(2, "\"%s\" is not a whole number\n%s", text, usage);
  return parsed;
}

static weft_type type_named(const char *name) {
  for (weft_type type = 0; weft_fits_f32(type); type++)
    if (!strcasecmp(name, weft_type_name(type))) return type;
  errx(2, "\"%s\" is no float type of up to 32 bits\n%s", name, usage);
}

typedef struct cell {
  size_t bytes;
  weft_call_options options;
} cell;

static cell parse_cell(char *text) {
  cell parsed = {number(strsep(&text, ":")), {sizeof parsed.options}};
  const char *algorithm = strsep(&text, ":");
  parsed.options.algorithm = algorithm && *algorithm ? algorithm : NULL;
  parsed.options.blocks = (int)number(strsep(&text, ":"));
  parsed.options.threads = (int)number(text);
  return parsed;
}

int main(int argc, char **argv) {
  static const struct option flags[] = {{"type", required_argument, NULL, 't'},
                                        {"native", no_argument, NULL, 'n'},
                                        {"window", no_argument, NULL, 'w'},
                                        {"library", required_argument, NULL, 'l'},
                                        {0}};
  static const size_t usual[] = {1 << 10, 16 << 10, 128 << 10, 384 << 10, 1 << 20, 8 << 20, 48 << 20};
  bench b = {.type = WEFT_F16};
  const char *library = NULL;
  for (int flag; (flag = getopt_long(argc, argv, "", flags, NULL)) != -1;) {
    if (flag == 'w') b.windows = true;
    else if (flag == 't') b.type = type_named(optarg);
    else if (flag == 'n') b.accumulation = WEFT_ACCUMULATE_NATIVE;
    else if (flag == 'l') library = optarg;
    else return fputs(usage, stderr), 2;
  }
  if (library && (b.type != WEFT_F16 || b.accumulation)) errx(2, "a library is measured only on f16\n%s", usage);
  size_t count = optind < argc ? (size_t)(argc - optind) : sizeof usual / sizeof *usual, largest = 0;
  cell cells[count];
  for (size_t i = 0; i < count; i++) {
    cells[i] = optind < argc ? parse_cell(argv[optind + i]) : (cell){usual[i], {sizeof(weft_call_options)}};
    largest = MAX(largest, cells[i].bytes);
  }

  b.comm = join();
  check(weft_stream_create(&b.stream));
  if (library) join_peer(&b, library);
  else check(weft_coll_create(b.comm, NULL, &b.coll));
  b.in = allocate(&b, largest);
  b.out = allocate(&b, largest);
  if (weft_comm_rank(b.comm) == 0)
    printf("%5s %-7s%10s  %-10s%6s%8s%10s\n", "ranks", "memory", "bytes", "algorithm", "blocks", "threads", "us");
  for (size_t i = 0; i < count; i++) {
    measure(&b, cells[i].bytes, cells[i].options);
  }
  check(weft_bootstrap_barrier(weft_comm_bootstrap(b.comm)));
  weft_coll_destroy(b.coll);
  weft_comm_destroy(b.comm);
  return 0;
}
