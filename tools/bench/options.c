/* The command line of `weft bench`. */
#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "bindings/nccl/abi.h"
#include "tools/bench/bench.h"
#include "tools/cli/commands.h"

static const char usage[] =
    "usage: weft run -n RANKS weft bench COLLECTIVE... [OPTION]... [SIZE[:ALGORITHM[:BLOCKS[:THREADS]]]]...\n"
    "       weft run -n RANKS weft bench --seed N [COLLECTIVE]... [OPTION]...\n"
    "Checks and times collectives, under any launcher. The exit status is 1 if a result is wrong.\n"
    "COLLECTIVE is allreduce, allgather, reduce_scatter, broadcast, reduce, gather, scatter, alltoall, barrier,\n"
    "sendrecv or all. Sizes may end in K, M or G. A LIST has commas; one of names may be all.\n" SWEEP_USAGE
    "  -d, --type LIST       f16\n"
    "  -o, --op LIST         sum\n"
    "  -r, --root RANK       0\n"
    "  -m, --agg_iters N     calls in a group, each on buffers of its own; 1\n"
    "  -u, --unalign N       start the buffers this many elements off alignment; 0\n"
    "  -n, --iters N         calls or groups in a graph; 100 up to 1M, and 10 above\n"
    "  -G, --cudagraph N     launches of the graph in each timing, or 0 for eager calls; 4\n"
    "  -z, --blocking 0|1    make eager calls, and wait for each; 0\n"
    "  -w, --warmup_iters N  further calls before the timing; 0\n"
    "  -c, --check 0|1       check the results; 1\n"
    "  -T, --timeout SECONDS fail if one case takes longer\n"
    "      --memory LIST     plain, or window for registered buffers; plain\n"
    "      --window          the same as --memory window\n"
    "  -R, --local_register N  0 for plain memory, 1 for a local registration, or 2 for windows; 0\n"
    "      --accumulation A  auto, native, f16 or f32; auto\n"
    "      --no-in-place     measure only out of place\n"
    "      --json            print a line of JSON for each case instead of tables\n"
    "  -J, --output_file F   print the tables, and write the JSON to this file\n"
    "      --drop-in PATH    measure weft through its libnccl.so.2\n"
    "      --library PATH    measure this library, which has NCCL's interface, instead of weft\n"
    "      --library-blocks [LEAST-]MOST  its minCTAs and maxCTAs, or 0 to leave them to it\n"
    "With a seed, the cases are cells that are drawn at random, in all that the options above leave open.\n"
    "Each runs with weft's C API, the --drop-in, and every --library at every setting in the LIST of "
    "--library-blocks.\n"
    "      --seed N          draw the cells from this number, and list the worst ratios first\n"
    "      --cells N         how many; 200\n"
    "      --cell LIST       only the cells of these numbers\n"
    "For the command lines of nccl-tests, these are accepted too: --datatype for --type, -g 1 or --ngpus 1,\n"
    "-t 1 or --nthreads 1, -p 0 or --parallel_init 0, and -a 3 or --average 3.\n";

enum { MEMORY = 256, WINDOWS, ACCUMULATION, NO_IN_PLACE, JSON, LIBRARY, LIBRARY_BLOCKS, SEED, CELLS, CELL, DROP_IN };
enum { USUAL_CELLS = 200, MOST_CALLS = 100000 };

static const char letters[] = SWEEP_FLAGS "d:o:r:m:u:n:G:z:w:c:T:R:J:g:t:p:a:h";

static const struct option flags[] = {SWEEP_OPTIONS,
                                      {"type", required_argument, NULL, 'd'},
                                      {"datatype", required_argument, NULL, 'd'},
                                      {"op", required_argument, NULL, 'o'},
                                      {"root", required_argument, NULL, 'r'},
                                      {"agg_iters", required_argument, NULL, 'm'},
                                      {"unalign", required_argument, NULL, 'u'},
                                      {"iters", required_argument, NULL, 'n'},
                                      {"cudagraph", required_argument, NULL, 'G'},
                                      {"blocking", required_argument, NULL, 'z'},
                                      {"warmup_iters", required_argument, NULL, 'w'},
                                      {"check", required_argument, NULL, 'c'},
                                      {"timeout", required_argument, NULL, 'T'},
                                      {"local_register", required_argument, NULL, 'R'},
                                      {"output_file", required_argument, NULL, 'J'},
                                      {"ngpus", required_argument, NULL, 'g'},
                                      {"nthreads", required_argument, NULL, 't'},
                                      {"parallel_init", required_argument, NULL, 'p'},
                                      {"average", required_argument, NULL, 'a'},
                                      {"memory", required_argument, NULL, MEMORY},
                                      {"window", no_argument, NULL, WINDOWS},
                                      {"accumulation", required_argument, NULL, ACCUMULATION},
                                      {"no-in-place", no_argument, NULL, NO_IN_PLACE},
                                      {"json", no_argument, NULL, JSON},
                                      {"library", required_argument, NULL, LIBRARY},
                                      {"library-blocks", required_argument, NULL, LIBRARY_BLOCKS},
                                      {"seed", required_argument, NULL, SEED},
                                      {"cells", required_argument, NULL, CELLS},
                                      {"cell", required_argument, NULL, CELL},
                                      {"drop-in", required_argument, NULL, DROP_IN},
                                      {"help", no_argument, NULL, 'h'},
                                      {0}};

const char *operation_name(int index) { return index == SENDRECV ? "sendrecv" : collective_name(index); }
const char *memory_name(int index) { return (const char *[]){"plain", "window", "local", NULL}[index]; }
/* A local registration is in no list, since the buffers of a run are registered in one way only. */
static const char *listed_memory_name(int index) { return index == LOCAL ? NULL : memory_name(index); }
static const char *accumulation_name(int index) {
  return (const char *[]){"auto", "native", "f16", "f32", NULL}[index];
}

/* The next field of a case, or NULL if it is left out. */
static const char *next_field(char **text) {
  const char *field = strsep(text, ":");
  return field && *field ? field : NULL;
}

static request read_request(char *text, bool other_library) {
  request asked = {size_argument(next_field(&text)), {sizeof asked.options}};
  if (text && other_library) errx(USAGE_ERROR, "another library chooses its own algorithm and grid; give sizes alone");
  asked.options.algorithm = next_field(&text);
  const char *blocks = next_field(&text);
  if (blocks) asked.options.blocks = number_argument("BLOCKS", blocks, 0, INT_MAX);
  if (text && *text) asked.options.threads = number_argument("THREADS", text, 0, INT_MAX);
  return asked;
}

static void read_ranges(bench_options *o, char *text) {
  o->range_count = 0;
  for (char *range; (range = strsep(&text, ","));) {
    if (o->range_count == MOST_RANGES) errx(USAGE_ERROR, "give --library-blocks at most %d settings", MOST_RANGES);
    int least = strchr(range, '-') ? number_argument("--library-blocks", strsep(&range, "-"), 1, 1024) : 0;
    o->ranges[o->range_count++] = (block_range){least, number_argument("--library-blocks", range, least, 1024)};
  }
}

static void add_library(bench_options *o, const char *path) {
  if (o->library_count == MOST_LIBRARIES) errx(USAGE_ERROR, "give at most %d libraries", MOST_LIBRARIES);
  o->libraries[o->library_count++] = path;
}

static void read_seed(bench_options *o, const char *text) {
  char *end;
  errno = 0;
  o->seed = strtoull(text, &end, 10);
  if (!isdigit((unsigned char)*text) || *end || errno)
    errx(USAGE_ERROR, "--seed takes a whole number of up to 64 bits, not \"%s\"", text);
  o->seeded = true;
}

static void list_cells(bench_options *o, char *text) {
  for (const char *word; (word = strsep(&text, ","));) {
    if (o->cell_count == MOST_SIZES) errx(USAGE_ERROR, "give at most %d cells", MOST_SIZES);
    o->cell_numbers[o->cell_count++] = number_argument("--cell", word, 0, INT_MAX);
  }
}

static void read_launches(bench_options *o, const char *text) {
  o->replays = number_argument("-G", text, 0, MOST_CALLS);
  o->eager = !o->replays;
}

static void read_registration(bench_options *o, const char *text) {
  o->memories = 1 << (memory_kind[]){PLAIN, LOCAL, WINDOW}[number_argument("-R", text, 0, 2)];
}

/* Returns false if there is no such flag. */
static bool read_flag(bench_options *o, int flag, char *text) {
  switch (flag) {
    case 'd': o->types = names_argument("type", text, type_name); break;
    case 'o': o->ops = names_argument("operator", text, op_name); break;
    case 'r': o->root = number_argument("-r", text, 0, INT_MAX); break;
    case 'm': o->group = number_argument("-m", text, 1, MOST_IN_GROUP); break;
    case 'u': o->offset = number_argument("-u", text, 0, 1 << 20); break;
    case 'n': o->calls = number_argument("-n", text, 1, MOST_CALLS); break;
    case 'G': read_launches(o, text); break;
    case 'z': o->blocking = number_argument("-z", text, 0, 1); break;
    case 'w': o->warm_ups = number_argument("-w", text, 0, MOST_CALLS); break;
    case 'c': o->checks = number_argument("-c", text, 0, INT_MAX); break;
    case 'T': o->timeout_s = number_argument("-T", text, 0, INT_MAX); break;
    case 'R': read_registration(o, text); break;
    case 'J': o->json_file = text; break;
    case 'g': number_argument("-g, the GPUs of a process,", text, 1, 1); break;
    case 't': number_argument("-t, the threads of a process,", text, 1, 1); break;
    case 'p': number_argument("-p", text, 0, 1); break;
    case 'a': number_argument("-a, since a time is always the slowest rank's,", text, 3, 3); break;
    case MEMORY: o->memories = names_argument("memory", text, listed_memory_name); break;
    case WINDOWS: o->memories = 1 << WINDOW; break;
    case ACCUMULATION: o->accumulation = name_argument("accumulation", text, accumulation_name); break;
    case NO_IN_PLACE: o->no_in_place = true; break;
    case JSON: o->json = true; break;
    case LIBRARY: add_library(o, text); break;
    case LIBRARY_BLOCKS: read_ranges(o, text); break;
    case SEED: read_seed(o, text); break;
    case CELL: list_cells(o, text); break;
    case DROP_IN: o->drop_in = text; break;
    default: return false;
  }
  return true;
}

static void refuse_conflicts(const bench_options *o) {
  if ((o->library_count || o->drop_in) && o->accumulation)
    errx(USAGE_ERROR, "another library accumulates as it likes; drop --accumulation");
  if (o->range_count && !o->library_count) errx(USAGE_ERROR, "--library-blocks needs a --library");
  if (o->json && o->json_file) errx(USAGE_ERROR, "give either --json or -J, not both");
  if (o->blocking && o->replays) errx(USAGE_ERROR, "-z 1 waits for each call, which a graph cannot; drop -G");
}

/* By default, cells have every type that NCCL has. */
static void settle_cells(bench_options *o, const sweep *range, int count) {
  if (o->request_count || range->factor || range->step)
    errx(USAGE_ERROR, "with --seed the sizes are drawn; give only their bounds, by -b and -e");
  o->operations = (o->operations ?: (2U << SENDRECV) - 1) & ~(1U << WEFT_BARRIER);
  if (!o->operations) errx(USAGE_ERROR, "a barrier has nothing to draw; drop --seed");
  if (!o->types)
    for (int i = 0; i < ncclNumTypes; i++) o->types |= 1U << weft_type_of_nccl[i];
  if (!o->ops) o->ops = (2U << WEFT_PREMULTIPLIED_SUM) - 1;
  sweep_bounds(range, &o->least_bytes, &o->most_bytes);
  if (!o->least_bytes) errx(USAGE_ERROR, "with --seed, give sizes above 0");
  o->scalars = !range->least;
  if (o->cell_count) return;
  for (; o->cell_count < (count ?: USUAL_CELLS); o->cell_count++) o->cell_numbers[o->cell_count] = o->cell_count;
}

static void settle_tables(bench_options *o, const sweep *range, int cells) {
  if (cells || o->cell_count) errx(USAGE_ERROR, "--cells and --cell need a --seed");
  if (o->library_count + !!o->drop_in > 1 || o->range_count > 1)
    errx(USAGE_ERROR, "several libraries or settings need a --seed");
  if (!o->operations) exit_with_usage(usage, false);
  o->types = o->types ?: 1 << WEFT_F16;
  o->ops = o->ops ?: 1 << WEFT_SUM;
  o->root = MAX(o->root, 0);
  o->group = MAX(o->group, 1);
  o->offset = MAX(o->offset, 0);
  o->eager = MAX(o->eager, 0);
  size_t sizes[MOST_SIZES];
  int swept = sweep_sizes(range, o->request_count, sizes);
  for (int i = 0; i < swept; i++) o->requests[o->request_count++] = (request){sizes[i], {sizeof(weft_call_options)}};
}

void read_bench_options(int argc, char **argv, bench_options *o) {
  *o = (bench_options){
      .memories = 1 << PLAIN, .root = DRAWN, .group = DRAWN, .offset = DRAWN, .eager = DRAWN, .checks = true};
  sweep range = {0};
  int cells = 0;
  for (int flag; (flag = getopt_long(argc, argv, letters, flags, NULL)) != -1;) {
    if (flag == CELLS) cells = number_argument("--cells", optarg, 1, MOST_SIZES);
    else if (!read_flag(o, flag, optarg) && !sweep_argument(&range, flag, optarg)) exit_with_usage(usage, flag == 'h');
  }
  refuse_conflicts(o);
  if (o->blocking) o->eager = true;

  for (char **word = argv + optind; *word; word++) {
    if (!isdigit((unsigned char)**word)) o->operations |= names_argument("collective", *word, operation_name);
    else if (o->request_count == MOST_SIZES) errx(USAGE_ERROR, "give at most %d sizes", MOST_SIZES);
    else o->requests[o->request_count++] = read_request(*word, o->library_count || o->drop_in);
  }
  if (o->seeded) settle_cells(o, &range, cells);
  else settle_tables(o, &range, cells);
}
