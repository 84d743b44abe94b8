/* TCP's protocol: operations into bytes, and bytes into checked operations. Large data goes straight between the
 * socket and the window. */
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "runtime/transport/tcp/tcp.h"

enum { OPERATIONS_AT_ONCE = 64, RECEIVES_A_TURN = 4 };

/* Below this size, a second copy out of the buffer costs less than a system call for each write. */
enum { BULK_BYTES = 24 << 10, LOOK_AHEAD_BYTES = 4 << 10 };

/* Turns the result of a socket call into the bytes moved, which are 0 if it would have had to wait. */
static weft_status moved_by(ssize_t result, size_t *moved, bool *busy) {
  if (result == 0) return WEFT_ERROR(WEFT_PEER_LOST, "the peer closed it; look at that rank's output");
  WEFT_ENSURE(result > 0 || !weft_is_shortage(errno), "use it");
  if (result < 0 && errno != EAGAIN && errno != EINTR)
    return WEFT_ERROR(WEFT_PEER_LOST, "%m; look at that rank's output, and check the network between the two");
  *moved = MAX(result, 0);
  *busy |= result > 0;
  return WEFT_OK;
}

static const weft_operation *operation(const weft_connection *connection, uint64_t number) {
  return &connection->queue[number % WEFT_QUEUE_DEPTH];
}

static char *local_data(const weft_operation *op) { return op->local->memory.host + op->local_offset; }
static size_t payload_bytes(const weft_operation *op) { return op->verb == WEFT_VERB_WRITE ? op->bytes : 0; }

/* Lists what is left of a part once `*skip` bytes have been taken off the front. */
static void gather(struct msghdr *message, void *data, size_t bytes, size_t *skip) {
  size_t skipped = MIN(*skip, bytes);
  *skip -= skipped;
  if (skipped < bytes)
    message->msg_iov[message->msg_iovlen++] = (struct iovec){(char *)data + skipped, bytes - skipped};
}

static weft_status send_operations(const weft_connection *connection, weft_tcp_sender *s, bool *busy) {
  weft_tcp_header headers[OPERATIONS_AT_ONCE];
  struct iovec parts[2 * OPERATIONS_AT_ONCE];
  struct msghdr message = {.msg_iov = parts};
  size_t skip = s->begun, moved;
  for (size_t i = 0; i < MIN(connection->queued - s->sent, OPERATIONS_AT_ONCE); i++) {
    const weft_operation *op = operation(connection, s->sent + i);
    headers[i] =
        (weft_tcp_header){op->verb, op->target, op->remote_offset, op->verb == WEFT_VERB_ADD ? op->value : op->bytes};
    gather(&message, &headers[i], sizeof *headers, &skip);
    if (payload_bytes(op)) gather(&message, local_data(op), op->bytes, &skip);
  }
  WEFT_TRY(moved_by(sendmsg(s->fd, &message, MSG_NOSIGNAL), &moved, busy));
  for (s->begun += moved; s->sent != connection->queued; s->sent++) {
    size_t whole = sizeof *headers + payload_bytes(operation(connection, s->sent));
    if (s->begun < whole) break;
    s->begun -= whole;
  }
  return WEFT_OK;
}

/* A read's data comes back bare, since this end knows how much to expect. */
static weft_status complete_operations(weft_connection *connection, weft_tcp_sender *s, bool *busy) {
  struct iovec parts[OPERATIONS_AT_ONCE];
  struct msghdr message = {.msg_iov = parts};
  size_t skip = s->fetched, moved = 0;
  for (uint64_t n = connection->completed; n != s->sent && message.msg_iovlen < OPERATIONS_AT_ONCE; n++) {
    const weft_operation *op = operation(connection, n);
    if (op->verb == WEFT_VERB_READ) gather(&message, local_data(op), op->bytes, &skip);
    else if (n == connection->completed) connection->completed++; /* whatever becomes of the socket */
  }
  if (message.msg_iovlen) WEFT_TRY(moved_by(recvmsg(s->fd, &message, 0), &moved, busy));
  for (s->fetched += moved; connection->completed != s->sent; connection->completed++) {
    const weft_operation *op = operation(connection, connection->completed);
    size_t whole = op->verb == WEFT_VERB_READ ? op->bytes : 0;
    if (s->fetched < whole) break;
    s->fetched -= whole;
  }
  return WEFT_OK;
}

weft_status weft_tcp_send(weft_connection *connection, weft_tcp_sender *s, bool *busy) {
  if (s->greeted < sizeof s->hello) {
    size_t moved, left = sizeof s->hello - s->greeted;
    WEFT_TRY(moved_by(send(s->fd, (char *)&s->hello + s->greeted, left, MSG_NOSIGNAL), &moved, busy));
    if ((s->greeted += moved) < sizeof s->hello) return WEFT_OK;
  }
  if (s->sent != connection->queued) WEFT_TRY(send_operations(connection, s, busy));
  return complete_operations(connection, s, busy);
}

#define REFUSE(format, ...) \
  WEFT_ERROR(WEFT_INVALID, "the peer sent " format "; run the same weft on every rank", __VA_ARGS__)

/* Asked again for each part of a transfer, since the window may have gone meanwhile. */
static weft_status find_range(weft_connection *connection, const weft_tcp_header *header, size_t bytes, char **start) {
  const weft_memory *memory = connection->endpoint->locate(connection, header->target);
  if (!memory || !memory->host) return REFUSE("a message for window %u, which is not open to it", header->target);
  if (header->offset > memory->bytes || bytes > memory->bytes - header->offset)
    return REFUSE("a message for %zu bytes at offset %lu of a window of %zu", bytes, header->offset, memory->bytes);
  *start = memory->host + header->offset;
  return WEFT_OK;
}

static bool is_piece(uint64_t bytes) { return bytes && bytes <= WEFT_TCP_PIECE_BYTES; }

static weft_status begin(weft_connection *connection, weft_tcp_receiver *r, weft_tcp_header header) {
  char *start;
  switch (header.verb) {
    case WEFT_VERB_WRITE:
    case WEFT_VERB_READ:
      if (!is_piece(header.amount)) return REFUSE("a message whose length is %lu", header.amount);
      r->rest = header;
      r->in_bulk = header.verb == WEFT_VERB_WRITE && header.amount >= BULK_BYTES;
      return find_range(connection, &header, header.amount, &start);
    case WEFT_VERB_ADD:
      WEFT_TRY(find_range(connection, &header, sizeof(uint64_t), &start));
      if ((uintptr_t)start % sizeof(uint64_t)) return REFUSE("an add at the unaligned offset %lu", header.offset);
      __atomic_fetch_add((uint64_t *)start, header.amount, __ATOMIC_RELEASE);
      return WEFT_OK;
    case WEFT_VERB_SIGNAL:
      if (connection->endpoint->signalled(connection, header.target)) return WEFT_OK;
      return REFUSE("a signal for channel %u, which is not open to it", header.target);
    default: return REFUSE("a message of the unknown kind %u", header.verb);
  }
}

static void advance(weft_tcp_header *rest, size_t bytes) { rest->offset += bytes, rest->amount -= bytes; }

/* Uses up what is in the buffer, as far as it can without the socket. */
static weft_status parse(weft_connection *connection, weft_tcp_receiver *r) {
  weft_tcp_header header;
  while (r->rest.amount ? r->rest.verb == WEFT_VERB_WRITE && r->start < r->end : r->end - r->start >= sizeof header) {
    if (r->rest.amount) {
      char *to;
      size_t bytes = MIN(r->rest.amount, r->end - r->start);
      WEFT_TRY(find_range(connection, &r->rest, r->rest.amount, &to));
      memcpy(to, r->buffer + r->start, bytes);
      advance(&r->rest, bytes);
      r->start += bytes;
    } else {
      memcpy(&header, r->buffer + r->start, sizeof header);
      r->start += sizeof header;
      WEFT_TRY(begin(connection, r, header));
    }
  }
  return WEFT_OK;
}

/* Adds the data of the valid reads that are next in the buffer. */
static void gather_reads(weft_connection *connection, const weft_tcp_receiver *r, struct msghdr *message) {
  weft_tcp_header next;
  char *from;
  for (size_t at = r->start; r->end - at >= sizeof next && message->msg_iovlen < OPERATIONS_AT_ONCE;
       at += sizeof next) {
    memcpy(&next, r->buffer + at, sizeof next);
    if (next.verb != WEFT_VERB_READ || !is_piece(next.amount)) return;
    if (find_range(connection, &next, next.amount, &from) != WEFT_OK) return;
    gather(message, from, next.amount, &(size_t){0});
  }
}

static weft_status answer_reads(weft_connection *connection, weft_tcp_receiver *r, size_t *moved, bool *busy) {
  char *from;
  WEFT_TRY(find_range(connection, &r->rest, r->rest.amount, &from));
  struct iovec parts[OPERATIONS_AT_ONCE] = {{from, r->rest.amount}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 1};
  gather_reads(connection, r, &message);
  WEFT_TRY(moved_by(sendmsg(r->fd, &message, MSG_NOSIGNAL), moved, busy));
  for (size_t left = *moved, bytes; left; left -= bytes) {
    WEFT_TRY(parse(connection, r)); /* begins the next read, if the last has ended */
    advance(&r->rest, bytes = MIN(left, r->rest.amount));
  }
  return WEFT_OK;
}

/* The rest of a write goes to its place, and what follows it to the buffer. */
static weft_status receive_more(weft_connection *connection, weft_tcp_receiver *r, size_t *moved, bool *busy) {
  char *to = NULL;
  if (r->rest.amount) WEFT_TRY(find_range(connection, &r->rest, r->rest.amount, &to));
  memmove(r->buffer, r->buffer + r->start, r->end - r->start);
  r->end -= r->start;
  r->start = 0;
  struct iovec parts[] = {{to, r->rest.amount},
                          {r->buffer + r->end, (r->in_bulk ? LOOK_AHEAD_BYTES : sizeof r->buffer) - r->end}};
  WEFT_TRY(moved_by(recvmsg(r->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0), moved, busy));
  size_t placed = MIN(*moved, r->rest.amount);
  advance(&r->rest, placed);
  r->end += *moved - placed;
  r->readable = *moved == parts[0].iov_len + parts[1].iov_len;
  return WEFT_OK;
}

weft_status weft_tcp_receive(weft_connection *connection, weft_tcp_receiver *r, bool *busy) {
  size_t moved = 1;
  for (int i = 0; i < RECEIVES_A_TURN && moved; i++) {
    if (r->rest.amount && r->rest.verb == WEFT_VERB_READ) WEFT_TRY(answer_reads(connection, r, &moved, busy));
    else if (r->readable) WEFT_TRY(receive_more(connection, r, &moved, busy));
    else break;
    WEFT_TRY(parse(connection, r));
  }
  return WEFT_OK;
}
