/* The command line of `weft bench`. */
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <limits.h>
#include <string.h>

#include "tools/bench/bench.h"
#include "tools/cli/commands.h"

static const char usage[] =
    "usage: weft run -n RANKS weft bench COLLECTIVE... [OPTION]... [SIZE[:ALGORITHM[:BLOCKS[:THREADS]]]]...\n"
    "Checks and times collectives in graphs, under any launcher. The exit status is 1 if a result is wrong.\n"
    "COLLECTIVE is allreduce, allgather, reduce_scatter, broadcast, reduce, gather, scatter, alltoall, barrier,\n"
    "sendrecv or all. Sizes may end in K, M or G. A LIST has commas, or is all.\n" SWEEP_USAGE
    "  -d, --type LIST       f16\n"
    "  -o, --op LIST         sum\n"
    "  -r, --root RANK       0\n"
    "  -n, --iters N         calls in a graph; 100 up to 1M, and 10 above\n"
    "      --memory LIST     plain, or window for registered buffers; plain\n"
    "      --window          the same as --memory window\n"
    "      --accumulation A  auto, native, f16 or f32; auto\n"
    "      --no-in-place     measure only out of place\n"
    "      --json            print a line of JSON for each case instead of tables\n"
    "  -g, --ngpus 1         accepted, like --datatype for --type, for the command lines of nccl-tests\n"
    "      --library PATH    measure this library, which has NCCL's interface, instead of weft\n";

enum { MEMORY = 256, WINDOWS, ACCUMULATION, NO_IN_PLACE, JSON, LIBRARY };

static const struct option flags[] = {SWEEP_OPTIONS,
                                      {"type", required_argument, NULL, 'd'},
                                      {"datatype", required_argument, NULL, 'd'},
                                      {"op", required_argument, NULL, 'o'},
                                      {"root", required_argument, NULL, 'r'},
                                      {"iters", required_argument, NULL, 'n'},
                                      {"ngpus", required_argument, NULL, 'g'},
                                      {"memory", required_argument, NULL, MEMORY},
                                      {"window", no_argument, NULL, WINDOWS},
                                      {"accumulation", required_argument, NULL, ACCUMULATION},
                                      {"no-in-place", no_argument, NULL, NO_IN_PLACE},
                                      {"json", no_argument, NULL, JSON},
                                      {"library", required_argument, NULL, LIBRARY},
                                      {"help", no_argument, NULL, 'h'},
                                      {0}};

const char *operation_name(int index) { return index == SENDRECV ? "sendrecv" : collective_name(index); }
const char *memory_name(int index) { return (const char *[]){"plain", "window", NULL}[index]; }
static const char *accumulation_name(int index) {
  return (const char *[]){"auto", "native", "f16", "f32", NULL}[index];
}

/* The next field of a case, or NULL if it is left out. */
static const char *next_field(char **text) {
  const char *field = strsep(text, ":");
  return field && *field ? field : NULL;
}

static request read_request(char *text, bool other_library) {
  request asked = {size_argument(next_field(&text))};
  if (text && other_library) errx(USAGE_ERROR, "another library chooses its own algorithm and grid; give sizes alone");
  asked.options.algorithm = next_field(&text);
  const char *blocks = next_field(&text);
  if (blocks) asked.options.blocks = number_argument("BLOCKS", blocks, 0, INT_MAX);
  if (text && *text) asked.options.threads = number_argument("THREADS", text, 0, INT_MAX);
  return asked;
}

void read_bench_options(int argc, char **argv, bench_options *options) {
  *options = (bench_options){.memories = 1 << PLAIN, .types = 1 << WEFT_F16, .ops = 1 << WEFT_SUM};
  sweep range = {0};
  weft_accumulation accumulation = WEFT_ACCUMULATE_AUTO;
  for (int flag; (flag = getopt_long(argc, argv, SWEEP_FLAGS "d:o:r:n:g:h", flags, NULL)) != -1;) {
    if (flag == 'd') options->types = names_argument("type", optarg, type_name);
    else if (flag == 'o') options->ops = names_argument("operator", optarg, op_name);
    else if (flag == 'r') options->root = number_argument("-r", optarg, 0, INT_MAX);
    else if (flag == 'n') options->calls = number_argument("-n", optarg, 1, 100000);
    else if (flag == 'g') number_argument("-g, the GPUs of a process,", optarg, 1, 1);
    else if (flag == MEMORY) options->memories = names_argument("memory", optarg, memory_name);
    else if (flag == WINDOWS) options->memories = 1 << WINDOW;
    else if (flag == ACCUMULATION) accumulation = name_argument("accumulation", optarg, accumulation_name);
    else if (flag == NO_IN_PLACE) options->no_in_place = true;
    else if (flag == JSON) options->json = true;
    else if (flag == LIBRARY) options->library = optarg;
    else if (!sweep_argument(&range, flag, optarg)) exit_with_usage(usage, flag == 'h');
  }
  if (options->library && accumulation)
    errx(USAGE_ERROR, "another library accumulates as it likes; drop --accumulation");

  for (char **word = argv + optind; *word; word++) {
    if (!isdigit((unsigned char)**word)) options->operations |= names_argument("collective", *word, operation_name);
    else if (options->request_count == MOST_SIZES) errx(USAGE_ERROR, "give at most %d sizes", MOST_SIZES);
    else options->requests[options->request_count++] = read_request(*word, options->library);
  }
  if (!options->operations) exit_with_usage(usage, false);

  size_t sizes[MOST_SIZES];
  int swept = sweep_sizes(&range, options->request_count, sizes);
  for (int i = 0; i < swept; i++) options->requests[options->request_count++].bytes = sizes[i];
  for (request *r = options->requests; r < options->requests + options->request_count; r++) {
    r->options.size = sizeof r->options;
    r->options.accumulation = accumulation;
  }
}
