/* A trainer's weights go to workers that shard them differently: the trainer's ranks have rows of a matrix, and each
 * worker wants columns. So a page is the part of a row that one worker has.
 *
 *   weft run -n 5 weights 2        ranks 0 and 1 train, and the others are workers
 */
#include <weft/transfers.h>
#include <weft/weft.h>

#include "examples/check.h"

enum { ROWS = 96, COLUMNS = 840, VERSIONS = 3, MOST_RANKS = 16, WAIT_MS = 600000 };

static float host[ROWS * COLUMNS];

static float weight(int version, int row, int column) { return (float)((version * ROWS + row) * COLUMNS + column); }

/* Where shard `index` of `shards` begins. */
static int start(int length, int index, int shards) { return length * index / shards; }

static void receive(weft_peer *peer, void *data, size_t capacity) {
  size_t bytes;
  check(weft_peer_receive(peer, WAIT_MS, data, capacity, &bytes));
  if (!bytes) fputs("a peer is late\n", stderr), exit(1);
}

static void train(weft_peer **workers, int count, int first_row, int rows, weft_segment *shard) {
  weft_route *routes[MOST_RANKS];
  weft_segment_descriptor theirs;
  for (int w = 0; w < count; w++) {
    receive(workers[w], &theirs, sizeof theirs);
    check(weft_route_create(workers[w], shard, &theirs, &routes[w]));
  }
  for (int version = 0; version < VERSIONS; version++) {
    for (int i = 0; i < rows * COLUMNS; i++) host[i] = weight(version, first_row + i / COLUMNS, i % COLUMNS);
    check(weft_memcpy(weft_segment_base(shard), host, sizeof(float) * rows * COLUMNS, NULL));
    uint64_t tickets[MOST_RANKS];
    for (int w = 0; w < count; w++) {
      size_t first = start(COLUMNS, w, count), width = start(COLUMNS, w + 1, count) - first;
      weft_page list[ROWS];
      for (size_t row = 0; row < (size_t)rows; row++)
        list[row] = (weft_page){(first_row + row) * width * sizeof(float), (row * COLUMNS + first) * sizeof(float)};
      weft_pages pages = {sizeof pages, list, rows, width * sizeof(float), &version, sizeof version, .ordered = true};
      check(weft_route_put(routes[w], &pages, &tickets[w]));
    }
    /* The shard may change once its tickets are complete, and a worker's once that has said so. */
    for (int w = 0; w < count; w++) check(weft_route_wait(routes[w], tickets[w]));
    for (int w = 0; w < count; w++) receive(workers[w], &(int){0}, sizeof(int));
  }
}

static void work(weft_peer **trainers, int count, int first_column, int width, weft_segment *shard) {
  weft_segment_descriptor mine = weft_segment_describe(shard);
  for (int t = 0; t < count; t++) check(weft_peer_send(trainers[t], &mine, sizeof mine));
  int right = 0;
  for (int round = 0, version = 0; round < VERSIONS; round++) {
    for (int t = 0; t < count; t++) receive(trainers[t], &version, sizeof version);
    check(weft_memcpy(host, weft_segment_base(shard), sizeof(float) * ROWS * width, NULL));
    check(weft_stream_synchronize(NULL));
    for (int i = 0; i < ROWS * width; i++) right += host[i] == weight(version, i / width, first_column + i % width);
    for (int t = 0; t < count; t++) check(weft_peer_send(trainers[t], &version, sizeof version));
  }
  printf("columns from %d: %d of %d weights are right\n", first_column, right, VERSIONS * ROWS * width);
}

int main(int argc, char **argv) {
  weft_comm *comm;
  check(weft_comm_create(NULL, &comm));
  int rank = weft_comm_rank(comm), ranks = weft_comm_ranks(comm);
  int trainers = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0, workers = ranks - trainers;
  if (trainers < 1 || workers < 1 || ranks > MOST_RANKS)
    return fputs("usage: weft run -n RANKS weights TRAINERS, with at least one of each and up to 16 ranks\n", stderr),
           2;

  bool trains = rank < trainers;
  int others = trains ? workers : trainers;
  weft_peer *peers[MOST_RANKS];
  for (int i = 0; i < others; i++) check(weft_peer_create(comm, trains ? trainers + i : i, NULL, &peers[i]));

  int first = trains ? start(ROWS, rank, trainers) : start(COLUMNS, rank - trainers, workers);
  int length = (trains ? start(ROWS, rank + 1, trainers) : start(COLUMNS, rank - trainers + 1, workers)) - first;
  size_t bytes = sizeof(float) * length * (trains ? COLUMNS : ROWS);
  void *memory;
  weft_segment *shard;
  check(weft_alloc(bytes, &memory)); /* or cudaMalloc */
  check(weft_segment_register(memory, bytes, &shard));
  (trains ? train : work)(peers, others, first, length, shard);

  weft_segment_destroy(shard);
  check(weft_free(memory));
  for (int i = 0; i < others; i++) weft_peer_destroy(peers[i]);
  weft_comm_destroy(comm);
  return 0;
}
