/* The protocol is that of PyTorch's TCPStore, as of 2.10. A query is one byte and then its strings, each after its
 * length. */
#include "runtime/bootstrap/store.h"

#include <poll.h>
#include <string.h>

#include "runtime/base/process.h"

enum { VALIDATE, SET, COMPARE_SET, MAGIC = 0x3c85f7ce, PATIENCE_MS = 5000, MOST_BYTES = 256 };

typedef struct query {
  char bytes[3 * MOST_BYTES];
  size_t used;
} query;

static void add(query *q, const void *data, size_t bytes) {
  memcpy(q->bytes + q->used, data, bytes);
  q->used += bytes;
}

static void add_string(query *q, const void *data, uint64_t bytes) {
  add(q, &bytes, sizeof bytes);
  add(q, data, bytes);
}

static query begin(const weft_store *store, uint8_t kind, const char *key) {
  query q = {.used = 0};
  if (store->fd < 0) {
    add(&q, &(uint8_t){VALIDATE}, 1);
    add(&q, &(uint32_t){MAGIC}, 4);
  }
  add(&q, &kind, 1);
  add_string(&q, key, strlen(key));
  return q;
}

static weft_status lose(weft_store *store, weft_status status, const char *reason) {
  weft_store_close(store);
  return WEFT_ERROR(status,
                    "cannot use torchrun's store at %s (%s); leave MASTER_ADDR and MASTER_PORT as torchrun sets them, "
                    "or set WEFT_ADDRESS and WEFT_SECRET to do without it",
                    weft_address_format(&store->address).text, reason);
}

static weft_status transfer(weft_store *store, short way, void *data, size_t bytes) {
  if (store->fd < 0) {
    weft_status status = weft_dial(&store->address, &store->fd, NULL);
    if (store->fd < 0) return lose(store, weft_not_ok(status), weft_last_error());
  }
  char *at = data;
  for (int64_t end = weft_deadline(PATIENCE_MS); bytes;) {
    if (weft_now_ms() >= end) return lose(store, WEFT_TIMEOUT, "no answer");
    poll(&(struct pollfd){store->fd, way, 0}, 1, WEFT_NAP_MS);
    ssize_t moved = way == POLLOUT ? send(store->fd, at, bytes, MSG_NOSIGNAL) : recv(store->fd, at, bytes, 0);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) continue;
    if (moved <= 0) return lose(store, WEFT_SYSTEM, moved ? strerror(errno) : "the connection was closed");
    at += moved;
    bytes -= moved;
  }
  return WEFT_OK;
}

/* A plain get needs the key to be there. To compare and set gives the key's value, or else the one expected. */
weft_status weft_store_get(weft_store *store, const char *key, void *value, size_t bytes, bool *found) {
  query q = begin(store, COMPARE_SET, key);
  add_string(&q, "-", 1);
  add_string(&q, "-", 1);
  WEFT_TRY(transfer(store, POLLOUT, q.bytes, q.used));
  uint64_t length = 0;
  WEFT_TRY(transfer(store, POLLIN, &length, sizeof length));
  if (length != 1 && length != bytes) return lose(store, WEFT_SYSTEM, "something else answered");
  *found = length == bytes;
  return transfer(store, POLLIN, *found ? value : q.bytes, length);
}

weft_status weft_store_set(weft_store *store, const char *key, const void *value, size_t bytes) {
  WEFT_REQUIRE(bytes > 1 && bytes <= MOST_BYTES, "the store takes no value of %zu bytes", bytes);
  query q = begin(store, SET, key);
  add_string(&q, value, bytes);
  WEFT_TRY(transfer(store, POLLOUT, q.bytes, q.used));
  return weft_store_get(store, key, q.bytes, bytes, &(bool){false}); /* since a set has no answer */
}

void weft_store_close(weft_store *store) {
  weft_fd_close(store->fd);
  store->fd = -1;
}
