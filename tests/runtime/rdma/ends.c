#include "tests/runtime/rdma/ends.h"

#include <sched.h>
#include <sys/mman.h>

#include "runtime/base/process.h"

enum { PATIENCE_MS = 90000 };

static const weft_transport_calls *const rdma = &weft_rdma_transport;
static int64_t deadline;
end ends[2];

void expect_guest(void) {
  cr_assert(weft_setting("WEFT_TEST_GUEST"), "run this suite through tests/runtime/rdma/in_guest");
  deadline = weft_deadline(PATIENCE_MS);
}

void change_network(const char *command) {
  char output[1024];
  cr_assert_eq(shell(output, sizeof output, "%s", command), 0, "%s: %s", command, output);
}

void expect_error(weft_status got, weft_status wanted, const char *words) {
  cr_assert_eq(got, wanted, "%s: %s", weft_status_name(got), weft_last_error());
  cr_assert(strstr(weft_last_error(), words), "\"%s\" lacks \"%s\"", weft_last_error(), words);
}

static bool signalled(weft_connection *connection, uint32_t target) {
  end *e = &ends[connection->endpoint->rank];
  if (target >= COUNTERS) return false;
  ((uint64_t *)e->counters.memory.host)[target]++;
  e->forwarded++;
  if (nic_of(e)->flusher) e->flushes_before_last = nic_of(e)->flusher->done;
  return true;
}

weft_status open_end(int index, const char *device) {
  end *e = &ends[index];
  *e = (end){.endpoint = {.calls = rdma, .rank = index, .signalled = signalled},
             .connection = {.endpoint = &e->endpoint, .peer = !index}};
  setenv("WEFT_RDMA_DEVICES", device, 1);
  return rdma->open(&e->endpoint);
}

static void *register_new(end *e, weft_registration *registration, size_t bytes, bool on_device) {
  char *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  cr_assert_neq(base, MAP_FAILED);
  registration->memory = (weft_memory){base, on_device ? NULL : base, bytes, .counters = registration == &e->counters};
  SUCCEEDS(rdma->register_memory(&e->endpoint, registration));
  return base;
}

void furnish(end *e, size_t bytes, bool on_device) {
  e->bytes = register_new(e, &e->data, bytes, on_device);
  e->counts = register_new(e, &e->counters, COUNTERS * sizeof(uint64_t), false);
}

weft_status join_ends(void) {
  weft_connection_info infos[2];
  for (int i = 0; i < 2; i++) WEFT_TRY(rdma->prepare(&ends[i].connection, &infos[i]));
  for (int i = 0; i < 2; i++) {
    WEFT_TRY(rdma->connect(&ends[i].connection, &infos[!i]));
    ends[i].far_data.key = ends[!i].data.key;
    ends[i].far_counters.key = ends[!i].counters.key;
  }
  return WEFT_OK;
}

void open_both(const char *signal, size_t bytes, bool on_device) {
  setenv("WEFT_RDMA_SIGNAL", signal, 1);
  for (int i = 0; i < 2; i++) {
    SUCCEEDS(open_end(i, i ? "rxe1" : "rxe0"));
    furnish(&ends[i], bytes, on_device);
  }
  SUCCEEDS(join_ends());
}

void close_ends(void) {
  for (end *e = ends; e < ends + 2; e++) {
    if (e->connection.state) rdma->disconnect(&e->connection);
    if (e->data.state) rdma->deregister_memory(&e->endpoint, &e->data);
    if (e->counters.state) rdma->deregister_memory(&e->endpoint, &e->counters);
    if (e->endpoint.state) rdma->close(&e->endpoint);
    *e = (end){0};
  }
}

static void queue(end *e, weft_operation operation) {
  SERVE_UNTIL(e->connection.queued - e->connection.completed < WEFT_QUEUE_DEPTH);
  e->connection.queue[e->connection.queued++ % WEFT_QUEUE_DEPTH] = operation;
}

void queue_transfer(end *e, weft_verb verb, size_t local_offset, size_t remote_offset, size_t bytes) {
  for (size_t done = 0, piece = e->endpoint.piece_bytes; done < bytes; done += piece)
    queue(e, (weft_operation){verb, 0, &e->data, &e->far_data, local_offset + done, remote_offset + done,
                              bytes - done < piece ? bytes - done : piece});
}

void queue_count(end *e, weft_verb verb, uint32_t counter, int64_t value) {
  queue(e, (weft_operation){verb, counter, NULL, &e->far_counters, .remote_offset = counter * sizeof(uint64_t),
                            .value = value});
}

weft_status serve(end *e) {
  bool busy = false;
  if (weft_now_ms() > deadline) cr_assert_fail("nothing came of it");
  WEFT_TRY(rdma->post(&e->connection));
  WEFT_TRY(rdma->progress(&e->connection, &busy));
  if (!busy) sched_yield();
  return WEFT_OK;
}

void serve_both(void) {
  for (int i = 0; i < 2; i++)
    if (serve(&ends[i]) != WEFT_OK) cr_assert_fail("end %d: %s", i, weft_last_error());
}

weft_status await_error(end *e) {
  for (;;) WEFT_TRY(serve(e));
}

void scribble(uint8_t *bytes, size_t count, uint64_t seed) {
  for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)(1 + (i + seed) % 251);
}

void expect_delivery(end *from, end *to) {
  uint64_t before = count_of(to, 0);
  scribble(from->bytes, 3, before);
  queue_transfer(from, WEFT_VERB_WRITE, 0, 8, 3);
  queue_count(from, WEFT_VERB_SIGNAL, 0, 0);
  SERVE_UNTIL(count_of(to, 0) > before && is_drained(from));
  cr_assert(count_of(to, 0) == before + 1 && !memcmp(to->bytes + 8, from->bytes, 3));
}
