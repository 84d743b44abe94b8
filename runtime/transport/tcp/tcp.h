/* The TCP transport. Each end of a connection dials the other, and sends its operations on that socket; only the
 * data of its reads comes back there. So neither direction ever waits for the other. */
#pragma once

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"
#include "runtime/transport/transport.h"

enum { WEFT_TCP_PIECE_BYTES = 1 << 20, WEFT_TCP_BUFFER_BYTES = 256 << 10 };

/* An operation on the wire. A write's data follows it. */
typedef struct weft_tcp_header {
  uint32_t verb, target;
  uint64_t offset;
  uint64_t amount; /* bytes, or an addend */
} weft_tcp_header;

/* The socket that this end dialled. */
typedef struct weft_tcp_sender {
  int fd;
  struct {
    weft_header header;
    uint8_t key[WEFT_KEY_BYTES];
  } hello;
  size_t greeted;        /* bytes of that */
  uint64_t sent;         /* operations */
  size_t begun, fetched; /* bytes of the next operation, and of the oldest read */
} weft_tcp_sender;

/* The socket that the peer dialled. */
typedef struct weft_tcp_receiver {
  int fd;
  bool readable;
  bool in_bulk;         /* the latest operation was a large write */
  weft_tcp_header rest; /* what is left of the write or read under way, if its amount is not 0 */
  size_t start, end;    /* of what has been received and not used */
  char buffer[WEFT_TCP_BUFFER_BYTES];
} weft_tcp_receiver;

typedef struct weft_tcp_link {
  weft_tcp_sender sender;
  weft_tcp_receiver receiver;
  weft_socket_server server; /* open only until the peer has connected */
  uint8_t key[WEFT_KEY_BYTES];
  uint64_t round; /* the endpoint's, at this connection's latest turn */
} weft_tcp_link;

/* Each does what its socket allows now, and a bounded amount of it. */
weft_status weft_tcp_send(weft_connection *connection, weft_tcp_sender *sender, bool *busy);
weft_status weft_tcp_receive(weft_connection *connection, weft_tcp_receiver *receiver, bool *busy);
