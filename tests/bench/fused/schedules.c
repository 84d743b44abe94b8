/* Times the fused call by each of its schedules, beside a bare allreduce: bf16, a residual in place, a scale a row.
 * The input is plain memory whose registration is in effect, as it is after a graph's first replays. In the last
 * column the new residual overwrites it.
 *
 *   weft run -n RANKS schedules ROWSxWIDTH[:BLOCKS[:THREADS]]...
 */
#include <err.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/registration.h>
#include <weft/rmsnorm.h>

#include "tests/bench/timing.h"

enum { IN, RESIDUAL, GAMMA, CODES, SCALES, BUFFERS };

typedef struct bench {
  weft_comm *comm;
  weft_coll *coll;
  weft_stream stream;
  char *buffers[BUFFERS];
} bench;

typedef struct cell {
  size_t rows, width;
  int blocks, threads;
} cell;

static cell read_cell(const char *text) {
  char *rest;
  cell c = {strtoul(text, &rest, 10)};
  if (*rest == 'x') c.width = strtoul(rest + 1, &rest, 10);
  if (*rest == ':') c.blocks = (int)strtol(rest + 1, &rest, 10);
  if (*rest == ':') c.threads = (int)strtol(rest + 1, &rest, 10);
  if (*rest || !c.rows || !c.width || c.rows > INT_MAX / c.width)
    errx(2, "\"%s\" is not ROWSxWIDTH[:BLOCKS[:THREADS]], with from 1 to %d elements", text, INT_MAX);
  return c;
}

/* Finite numbers of either sign, from 1/4 to 4. */
static void fill(const bench *b, void *buffer, size_t count, uint32_t seed) {
  uint16_t *data = calloc(count, sizeof *data);
  if (!data) err(1, "%zu elements", count);
  for (size_t i = 0; i < count; i++) {
    seed = seed * 1664525 + 1013904223;
    data[i] = (uint16_t)((seed >> 16 & 0x81ff) + 0x3e80);
  }
  copy(b->comm, buffer, data, count * sizeof *data);
  free(data);
}

/* Prints microseconds a call, or a dash if the options are refused. */
static void time_calls(const bench *b, const weft_rmsnorm *call, bool fused, weft_call_options options) {
  int calls = strcmp(weft_target(), "cpu") != 0 ? 40 : 1;
  weft_status status = WEFT_OK;
  weft_timing timing;
  check(weft_graph_begin(b->stream));
  for (int i = 0; i < calls && status == WEFT_OK; i++)
    status = fused ? weft_allreduce_rmsnorm(b->coll, call, b->stream, &options)
                   : weft_allreduce(b->coll, call->in, b->buffers[CODES], call->rows * call->width, call->type,
                                    WEFT_SUM, b->stream, NULL);
  status = weft_time_capture(b->comm, b->stream, status, NULL, &timing);
  check(weft_comm_status(b->comm));
  if (weft_comm_rank(b->comm)) return;
  if (status == WEFT_OK) printf("%10.2f", timing.median / calls);
  else printf("%10s", "-");
}

static void time_cell(const bench *b, const char *text) {
  cell c = read_cell(text);
  weft_rmsnorm call = {sizeof call,
                       c.rows,
                       c.width,
                       .type = WEFT_BF16,
                       .in = b->buffers[IN],
                       .residual = b->buffers[RESIDUAL],
                       .gamma = b->buffers[GAMMA],
                       .epsilon = 1e-6F,
                       .new_residual = b->buffers[RESIDUAL],
                       .codes = b->buffers[CODES],
                       .scales = (float *)b->buffers[SCALES],
                       .scale_kind = WEFT_SCALE_PER_ROW};
  weft_call_options options = {sizeof options, NULL, c.blocks, c.threads};
  if (!weft_comm_rank(b->comm)) printf("%-20s", text);
  time_calls(b, &call, false, options);
  const char *algorithms[] = {NULL, "one_shot", "two_shot", "unfused", "bulk"};
  for (int i = 0; i < 5; i++) options.algorithm = algorithms[i], time_calls(b, &call, true, options);
  call.new_residual = b->buffers[IN], options.algorithm = NULL;
  time_calls(b, &call, true, options);
  if (!weft_comm_rank(b->comm)) puts(""), fflush(stdout);
}

int main(int argc, char **argv) {
  size_t most = 1;
  for (int i = 1; i < argc; i++) most = MAX(most, read_cell(argv[i]).rows * read_cell(argv[i]).width);
  bench b = {join()};
  int rank = weft_comm_rank(b.comm);
  check(weft_coll_create(b.comm, NULL, &b.coll));
  check(weft_stream_create(&b.stream));
  for (int i = 0; i < BUFFERS; i++) check(weft_alloc(2 * most, (void **)&b.buffers[i]));
  for (int i = IN; i <= GAMMA; i++) fill(&b, b.buffers[i], most, i == IN ? rank : -i);
  weft_registration *registration;
  check(weft_registration_create(b.comm, b.buffers[IN], 2 * most, &registration));
  for (bool in_effect = false; !in_effect; usleep(1000)) check(weft_registration_status(registration, &in_effect));
  if (!rank)
    printf("%d ranks, us a call  %10s%10s%10s%10s%10s%10s%10s\n", weft_comm_ranks(b.comm), "allreduce", "default",
           "one_shot", "two_shot", "unfused", "bulk", "in place");
  for (int i = 1; i < argc; i++) time_cell(&b, argv[i]);
  weft_registration_destroy(registration);
  for (int i = 0; i < BUFFERS; i++) check(weft_free(b.buffers[i]));
  weft_stream_destroy(b.stream);
  weft_coll_destroy(b.coll);
  weft_comm_destroy(b.comm);
  return 0;
}
