/* What the tests of transfers share: one end of a route, and the ways by which that may go. */
#pragma once

#include <weft/transfers.h>

#include "tests/runtime/rig.h"

/* Where a segment's memory is from. */
typedef enum origin { ALLOCATED, REGISTERED, ON_HOST } origin;

typedef struct way {
  origin origins[2]; /* by rank */
  weft_transport asked, taken;
} way;

typedef struct end {
  rank *r;
  weft_peer *peer;
  origin from;
  size_t bytes;
  char *memory; /* with a guard on each side, unless the segment has allocated it */
  weft_segment *segment;
  weft_segment_descriptor theirs;
  weft_route *route;
} end;

enum { GUARD_BYTES = 48, PATIENCE_MS = 120000 };

/* Runs `body` on two processes; on the CPU target also with device memory that the host cannot reach. */
#define RUN_PAIR(body, ...) run_pair((job){body, 2, .processes = true, __VA_ARGS__}, #body)
void run_pair(job j, const char *name);

/* What follows is for the ranks. */

/* Calls `test` with a fresh pair of ends for each way, and closes them. WEFT_TEST_TRANSPORT=rdma replaces TCP. */
void for_each_way(rank *r, size_t bytes, void (*test)(end *e));

/* A zeroed segment, and no peer yet. */
end make_end(rank *r, origin from, size_t bytes);

/* Exchanges descriptors with the peer, and makes the route. */
void join_ends(end *e, weft_peer *peer);

end open_end(rank *r, way w, size_t bytes);

/* Leaves the peer be. The guards must be whole. */
void free_segment(end *e);
void close_end(end *e);

/* `meet`, in a way that ThreadSanitizer follows to the proxy. It sees no order that goes by way of another process. */
void meet_ends(const end *e);

void fill(const end *e, uint64_t seed);
void fill_model(char *model, size_t bytes, uint64_t seed);
void expect_contents(const end *e, const char *model);
void expect_filled(const end *e, uint64_t seed);

/* Starts a transfer of the whole segment as one page. */
uint64_t put_all(const end *e, const char *notification);
uint64_t get_all(const end *e);

void expect_message(weft_peer *peer, const char *text);
void expect_no_message(weft_peer *peer);

/* For the kernels of rig.h. Its `found` is for weft_free. */
rig rig_on(const end *e);
