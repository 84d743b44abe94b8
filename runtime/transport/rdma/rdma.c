/* The RDMA transport. An operation is one work request, and a connection is one queue pair.
 *
 * Each end chooses how it takes its signals: as atomics, which its NIC applies, or as empty writes with an
 * immediate, which its host forwards. Either follows the data on the same queue pair, and cannot pass it. */
#include <arpa/inet.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/transport/rdma/flush.h"

enum {
  PIECE_BYTES = 1 << 20,
  BATCH = 64,     /* requests to a doorbell and a completion; a long queue can be refilled while it drains */
  RECEIVES = 256, /* immediates that may wait for this host; then the peer's NIC waits */
};

/* How far a connection has come in each direction. */
typedef struct marks {
  uint64_t operations, signals;
} marks;

typedef struct queues {
  weft_rdma_qp pair;
  uint64_t posted;
  uint64_t device_reads; /* the operations up to the last read into device memory */
  marks reported;        /* by the NIC */
  marks flushing;        /* what the flush `awaited` covers */
  uint64_t awaited;      /* or 0 */
  uint64_t forwarded;
  uint32_t targets[RECEIVES]; /* signal n lies at n % RECEIVES until it is forwarded */
} queues;

_Static_assert(sizeof(weft_rdma_qp_info) <= sizeof(weft_connection_info), "a connection's info holds a queue pair's");

static weft_rdma_nic *nic_of(const weft_connection *connection) { return connection->endpoint->state; }

static weft_status open_endpoint(weft_endpoint *endpoint) {
  weft_rdma_nic *nic;
  WEFT_TRY(weft_rdma_nic_open(endpoint->device, endpoint->rank, &nic));
  endpoint->state = nic;
  endpoint->connections = (int)nic->settings.queue_pairs;
  endpoint->piece_bytes = MIN((size_t)PIECE_BYTES, nic->port.max_msg_sz);
  endpoint->adds = !nic->mode.immediates;
  return WEFT_OK;
}

/* An immediate has no data, so its receive has no buffer. */
static weft_status post_receives(const queues *q, uint64_t count) {
  struct ibv_recv_wr requests[RECEIVES], *refused;
  for (uint64_t i = 0; i < count; i++)
    requests[i] = (struct ibv_recv_wr){.next = i + 1 < count ? &requests[i + 1] : NULL};
  WEFT_ENSURE(!(errno = ibv_post_recv(q->pair.qp, requests, &refused)), "post RDMA receives");
  return WEFT_OK;
}

static weft_status prepare(weft_connection *connection, weft_connection_info *mine) {
  const weft_rdma_nic *nic = nic_of(connection);
  int receives = nic->mode.immediates ? RECEIVES : 0;
  queues *q = connection->state = calloc(1, sizeof *q);
  WEFT_ENSURE(q, "keep track of a queue pair");
  WEFT_TRY(weft_rdma_qp_create(nic, WEFT_QUEUE_DEPTH, receives, &q->pair));
  if (receives) WEFT_TRY(post_receives(q, receives));
  *mine = (weft_connection_info){0};
  memcpy(mine, &q->pair.mine, sizeof q->pair.mine);
  return WEFT_OK;
}

static weft_status join(weft_connection *connection, const weft_connection_info *theirs) {
  queues *q = connection->state;
  weft_rdma_qp_info info;
  memcpy(&info, theirs, sizeof info);
  info.name[sizeof info.name - 1] = '\0';
  return weft_rdma_qp_connect(nic_of(connection), &q->pair, &info);
}

static weft_status register_memory(weft_endpoint *endpoint, weft_registration *registration) {
  return weft_rdma_register(endpoint->state, registration);
}

static void deregister_memory(weft_endpoint *endpoint, weft_registration *registration) {
  weft_rdma_deregister(endpoint->state, registration);
}

static struct ibv_send_wr translate(const weft_connection *connection, const weft_operation *op,
                                    struct ibv_sge *local) {
  const queues *q = connection->state;
  uint64_t address = op->remote->key.words[WEFT_KEY_ADDRESS] + op->remote_offset;
  uint32_t rkey = (uint32_t)op->remote->key.words[WEFT_KEY_RKEY];
  struct ibv_send_wr request = {.sg_list = local, .num_sge = 1};
  if (op->verb == WEFT_VERB_WRITE || op->verb == WEFT_VERB_READ) {
    const weft_rdma_range *range = op->local->state;
    *local = (struct ibv_sge){range->address + op->local_offset, (uint32_t)op->bytes, range->mr->lkey};
    request.opcode = op->verb == WEFT_VERB_WRITE ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    request.wr.rdma = (__typeof__(request.wr.rdma)){address, rkey};
  } else if (q->pair.theirs.immediates) {
    request = (struct ibv_send_wr){
        .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = htonl(op->target), .wr.rdma = {address, rkey}};
  } else {
    const struct ibv_mr *sink = nic_of(connection)->sink;
    *local = (struct ibv_sge){(uintptr_t)sink->addr, sizeof(uint64_t), sink->lkey};
    request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = (__typeof__(request.wr.atomic)){
        .remote_addr = address, .compare_add = op->verb == WEFT_VERB_ADD ? op->value : 1, .rkey = rkey};
  }
  return request;
}

/* A send queue completes in order, so the last request of a batch reports for all. */
static weft_status post(weft_connection *connection) {
  queues *q = connection->state;
  while (q->posted < connection->queued) {
    struct ibv_send_wr requests[BATCH], *refused;
    struct ibv_sge locals[BATCH];
    int count = (int)MIN((uint64_t)BATCH, connection->queued - q->posted);
    for (int i = 0; i < count; i++) {
      const weft_operation *op = &connection->queue[q->posted++ % WEFT_QUEUE_DEPTH];
      requests[i] = translate(connection, op, &locals[i]);
      requests[i].wr_id = q->posted;
      if (i + 1 < count) requests[i].next = &requests[i + 1];
      else requests[i].send_flags = IBV_SEND_SIGNALED;
      if (op->verb == WEFT_VERB_READ && !op->local->memory.host) q->device_reads = q->posted;
    }
    WEFT_ENSURE(!(errno = ibv_post_send(q->pair.qp, requests, &refused)), "post RDMA requests");
  }
  return WEFT_OK;
}

static void collect(queues *q, bool *busy) {
  struct ibv_wc completions[BATCH];
  int count = weft_rdma_qp_poll(&q->pair, completions, BATCH);
  for (const struct ibv_wc *done = completions; done < completions + count; done++) {
    if (done->opcode & IBV_WC_RECV) q->targets[q->reported.signals++ % RECEIVES] = ntohl(done->imm_data);
    else q->reported.operations = done->wr_id;
  }
  *busy |= count > 0;
}

/* GDRCopy's mapping combines writes, so a count could linger in the CPU. */
static void push_stores(void) {
#if defined(__x86_64__)
  __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
  __asm__ volatile("dsb st" ::: "memory");
#else
  __sync_synchronize();
#endif
}

/* Tells the layers above of everything up to `visible`. */
static weft_status announce(weft_connection *connection, marks visible) {
  queues *q = connection->state;
  connection->completed = visible.operations;
  uint64_t count = visible.signals - q->forwarded;
  if (!count) return WEFT_OK;
  for (; q->forwarded < visible.signals; q->forwarded++) {
    uint32_t target = q->targets[q->forwarded % RECEIVES];
    if (!connection->endpoint->signalled(connection, target))
      return WEFT_ERROR(WEFT_PEER_LOST, "it signalled %u, which is no channel of this connection", target);
    if (nic_of(connection)->gdr) push_stores(); /* for each, since such stores also pass each other */
  }
  return post_receives(q, count);
}

/* A signal does not say where its data went. The probe's is the one device range that no peer writes. */
static bool needs_flush(const weft_connection *connection) {
  const weft_rdma_nic *nic = nic_of(connection);
  const queues *q = connection->state;
  return nic->flusher && ((q->forwarded < q->reported.signals && nic->device_ranges > 1) ||
                          connection->completed < MIN(q->reported.operations, q->device_reads));
}

static weft_status progress(weft_connection *connection, bool *busy) {
  const weft_rdma_nic *nic = nic_of(connection);
  queues *q = connection->state;
  collect(q, busy);
  if (!q->awaited && !needs_flush(connection)) {
    /* What came before a failure still counts: it may be the last signal of a peer that has left. */
    WEFT_TRY(announce(connection, q->reported));
    return weft_rdma_qp_status(&q->pair);
  }
  if (!q->awaited) {
    q->flushing = q->reported;
    q->awaited = weft_rdma_flush_ask(nic->flusher);
  }
  *busy = true;
  WEFT_TRY(weft_rdma_flush_progress(nic));
  if (nic->flusher->done < q->awaited) return WEFT_OK;
  q->awaited = 0;
  return announce(connection, q->flushing);
}

static void disconnect(weft_connection *connection) {
  queues *q = connection->state;
  weft_rdma_qp_destroy(&q->pair);
  free(q);
  connection->state = NULL;
}

static void close_endpoint(weft_endpoint *endpoint) { weft_rdma_nic_close(endpoint->state); }

const weft_transport_calls weft_rdma_transport = {.name = "RDMA",
                                                  .open = open_endpoint,
                                                  .prepare = prepare,
                                                  .connect = join,
                                                  .register_memory = register_memory,
                                                  .deregister_memory = deregister_memory,
                                                  .post = post,
                                                  .progress = progress,
                                                  .disconnect = disconnect,
                                                  .close = close_endpoint};
