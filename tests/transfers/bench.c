/* Times transfers of pages, in an order drawn at random on both sides, beside one plain copy of as many bytes:
 *
 *   weft run -n 2 tests/transfers/bench [--host] TRANSPORT BYTES PAGE_BYTES...
 */
#include <stdio.h>
#include <string.h>
#include <weft/transfers.h>
#include <weft/weft.h>

#include "examples/check.h"
#include "runtime/base/process.h"

enum { TIMINGS = 7, IN_A_ROW = 8 };

typedef struct bench {
  bool host;
  size_t bytes;
  char *memory;
  uint64_t *copy; /* on the host */
  weft_stream stream;
  weft_route *route;
} bench;

typedef weft_status transfer_fn(weft_route *route, const weft_pages *pages, uint64_t *ticket);

static void *need(void *allocated) { return allocated ? allocated : (fputs("out of memory\n", stderr), exit(1), NULL); }

static void copy(const bench *b, void *to, const void *from) {
  if (b->host) memcpy(to, from, b->bytes);
  else check(weft_memcpy(to, from, b->bytes, b->stream) ?: weft_stream_synchronize(b->stream));
}

static double median_rate(double *ns, size_t bytes) { return weft_sort(ns, TIMINGS), (double)bytes / ns[TIMINGS / 2]; }

static double time_transfers(const bench *b, transfer_fn *transfer, const weft_pages *pages, int in_a_row) {
  double ns[TIMINGS];
  for (int i = 0; i < TIMINGS; i++) {
    uint64_t ticket = 0;
    int64_t start = weft_now_ns();
    for (int n = 0; n < in_a_row; n++) check(transfer(b->route, pages, &ticket));
    check(weft_route_wait(b->route, ticket));
    ns[i] = (double)(weft_now_ns() - start);
  }
  return median_rate(ns, b->bytes * in_a_row);
}

static double time_plain_copy(const bench *b) {
  void *other = b->copy;
  double ns[TIMINGS];
  if (!b->host) check(weft_alloc(b->bytes, &other));
  for (int i = 0; i < TIMINGS; i++) {
    int64_t start = weft_now_ns();
    copy(b, other, b->memory);
    ns[i] = (double)(weft_now_ns() - start);
  }
  if (!b->host) check(weft_free(other));
  return median_rate(ns, b->bytes);
}

static void draw_pages(weft_page *pages, size_t count, size_t page_bytes) {
  unsigned seed = 1;
  for (size_t i = 0; i < count; i++) {
    size_t to = rand_r(&seed) % (i + 1), from = rand_r(&seed) % (i + 1);
    pages[i] = (weft_page){pages[to].to, pages[from].from};
    pages[to].to = pages[from].from = i * page_bytes;
  }
}

/* The pages go out, are wiped here, and must come back to where they were. */
static void measure(const bench *b, size_t page_bytes) {
  size_t count = b->bytes / page_bytes, words = b->bytes / sizeof *b->copy;
  WEFT_SCOPED weft_page *list = need(calloc(count, sizeof *list));
  weft_pages pages = {sizeof pages, list, count, page_bytes};
  draw_pages(list, count, page_bytes);
  for (size_t i = 0; i < words; i++) b->copy[i] = i * 0x9e3779b97f4a7c15 + page_bytes;
  copy(b, b->memory, b->copy);
  double put = time_transfers(b, weft_route_put, &pages, 1), puts = time_transfers(b, weft_route_put, &pages, IN_A_ROW);
  copy(b, b->memory, memset(b->copy, 0, b->bytes));
  for (size_t i = 0; i < count; i++) list[i] = (weft_page){list[i].from, list[i].to};
  double get = time_transfers(b, weft_route_get, &pages, 1), gets = time_transfers(b, weft_route_get, &pages, IN_A_ROW);
  copy(b, b->copy, b->memory);
  for (size_t i = 0; i < words; i++)
    if (b->copy[i] != i * 0x9e3779b97f4a7c15 + page_bytes) check(WEFT_ERROR(WEFT_MISMATCH, "word %zu is wrong", i));
  printf("%-9s %10zu %8.2f %8.2f %8.2f %8.2f\n", weft_transport_name(weft_route_channel(b->route).transport),
         page_bytes, put, puts, get, gets);
}

static _Noreturn void refuse(void) {
  fputs("usage: bench [--host] TRANSPORT BYTES PAGE_BYTES..., with whole pages of words\n", stderr);
  exit(2);
}

static size_t read_size(const char *text) {
  char *end;
  size_t bytes = strtoul(text, &end, 10);
  if (*end || !bytes || bytes % sizeof(uint64_t)) refuse();
  return bytes;
}

int main(int argc, char **argv) {
  bench b = {argc > 1 && !strcmp(argv[1], "--host")};
  weft_peer_options options = {sizeof options};
  argc -= b.host, argv += b.host;
  if (argc < 4 || weft_transport_find(argv[1], &options.transport) != WEFT_OK) refuse();
  b.bytes = read_size(argv[2]);
  for (int i = 3; i < argc; i++)
    if (b.bytes % read_size(argv[i])) refuse();

  weft_comm *comm;
  weft_peer *peer;
  weft_segment *segment;
  weft_segment_descriptor descriptor;
  check(weft_comm_create(NULL, &comm));
  check(weft_stream_create(&b.stream));
  check(weft_peer_create(comm, 1 - weft_comm_rank(comm), &options, &peer));
  if (b.host) b.memory = need(aligned_alloc(4096, (b.bytes + 4095) / 4096 * 4096));
  else check(weft_alloc(b.bytes, (void **)&b.memory));
  check((b.host ? weft_segment_register_host : weft_segment_register)(b.memory, b.bytes, &segment));
  descriptor = weft_segment_describe(segment);
  check(weft_bootstrap_broadcast(weft_comm_bootstrap(comm), &descriptor, sizeof descriptor, 1));
  if (weft_comm_rank(comm) == 0) {
    b.copy = need(malloc(b.bytes));
    check(weft_route_create(peer, segment, &descriptor, &b.route));
    printf("# GB/s for transfers of %zu bytes: one at a time, and %d in a row\n", b.bytes, IN_A_ROW);
    printf("%-9s %10s %8s %8s %8s %8s\n", "transport", "page", "put", "puts", "get", "gets");
    for (int i = 3; i < argc; i++) measure(&b, read_size(argv[i]));
    printf("one plain copy %14.2f\n", time_plain_copy(&b));
    free(b.copy);
  }
  check(weft_bootstrap_barrier(weft_comm_bootstrap(comm)));
  weft_peer_destroy(peer);
  weft_segment_destroy(segment);
  if (b.host) free(b.memory);
  else check(weft_free(b.memory));
  weft_stream_destroy(b.stream);
  weft_comm_destroy(comm);
  return 0;
}
