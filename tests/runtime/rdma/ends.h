/* Both ends of a connection in one thread, which stands for both proxies. These suites run only in the guest. */
#pragma once

#include <string.h>

#include "runtime/transport/rdma/flush.h"
#include "tests/harness/ranks.h"

enum { COUNTERS = 4 };

typedef struct end {
  weft_endpoint endpoint;
  weft_connection connection;
  weft_registration data, counters;
  uint8_t *bytes;   /* of `data` */
  uint64_t *counts; /* of `counters`; a signal's target is its index */
  weft_remote far_data, far_counters;
  uint64_t forwarded, flushes_before_last;
} end;

extern end ends[2];

/* Every suite's first step: its tests change the machine's network. */
void expect_guest(void);

/* Runs a shell command that must succeed. */
void change_network(const char *command);

#define SUCCEEDS(call) cr_assert_eq(call, WEFT_OK, "%s: %s", #call, weft_last_error())
void expect_error(weft_status got, weft_status wanted, const char *words);

/* With the WEFT_RDMA_ settings of the moment. */
weft_status open_end(int index, const char *device);

/* Gives the end zeroed data of that size, as device memory or as the host's, and counters in host memory. */
void furnish(end *e, size_t bytes, bool on_device);

weft_status join_ends(void);

/* All of the above, on rxe0 and rxe1. */
void open_both(const char *signal, size_t bytes, bool on_device);

/* Closes whatever is open. */
void close_ends(void);

/* These wait for room in the queue, and leave posting to the next round. */
void queue_transfer(end *e, weft_verb verb, size_t local_offset, size_t remote_offset, size_t bytes);
void queue_count(end *e, weft_verb verb, uint32_t counter, int64_t value);

/* Posts and progresses once. */
weft_status serve(end *e);

/* One round for both ends, which fails the test if they have been at it for too long. */
void serve_both(void);

#define SERVE_UNTIL(condition) \
  while (!(condition)) serve_both()

static inline bool is_drained(const end *e) { return e->connection.completed == e->connection.queued; }
static inline uint64_t count_of(const end *e, int counter) {
  return __atomic_load_n(&e->counts[counter], __ATOMIC_ACQUIRE);
}
static inline weft_rdma_nic *nic_of(const end *e) { return e->endpoint.state; }

/* Serves one end until it fails. */
weft_status await_error(end *e);

void scribble(uint8_t *bytes, size_t count, uint64_t seed);

/* Puts 3 bytes and a signal from one end to the other, and checks that they arrive. */
void expect_delivery(end *from, end *to);
