/* A bounce buffer carries what a transport cannot do itself. The sender fills a slot of pinned host memory and writes
 * it to the same slot of the peer, whose proxy checks the message, carries it out and frees the slot. A get is answered
 * in its own slot, for the sender to read: so no message ever needs another, and none can deadlock. */
#pragma once

#include <weft/port.h>

#include "runtime/memory/mapping.h"
#include "runtime/transport/copier.h"

typedef struct weft_conn weft_conn;

enum { WEFT_BOUNCE_SLOTS = 16 };

/* Targets, beyond the numbers of ports. */
enum { WEFT_TARGET_MAILBOX = 1 << 16, WEFT_TARGET_FILLED, WEFT_TARGET_FREED };

/* Kinds that only hosts use. A list of `value` pages, of `bytes` each, follows the message. */
enum {
  WEFT_BOUNCE_PUT_PAGES = 64, /* their data follows the list */
  WEFT_BOUNCE_GET_PAGES,      /* the answer does */
  WEFT_BOUNCE_PULL_PAGES,     /* the receiver copies them from its mapping of the sender's memory */
};

/* A slot starts with this: a request of one kind. */
typedef struct weft_bounce_message {
  _Alignas(64) uint32_t kind;
  uint32_t port;
  uint64_t offset, bytes;
  uint64_t value; /* a flag, an addend, or a number of pages */
} weft_bounce_message;

/* The slots for incoming messages follow this, and then those for outgoing ones. */
typedef struct weft_bounce_mailbox {
  _Alignas(64) uint64_t filled; /* messages that the peer has sent */
  _Alignas(64) uint64_t freed;  /* messages that it is through with */
} weft_bounce_mailbox;

typedef struct weft_outgoing {
  weft_port *port;
  weft_copy_op op; /* fills the slot, or empties it after a get */
  bool get, drain;
  bool ends_list;           /* the port's first */
  uint64_t bytes, to, read; /* of data; a get's offset in the window, and the number of its read */
  uint64_t pages;           /* that are listed ahead of the data */
} weft_outgoing;

typedef struct weft_bounce_buffer {
  weft_mapping *mapping, *their_mapping;
  weft_registration own;
  bool registered;
  weft_remote theirs;
  size_t data_bytes; /* of a slot */

  weft_outgoing outgoing[WEFT_BOUNCE_SLOTS];
  uint64_t taken, sent, answered, fetched, retired; /* the stages of an outgoing message */
  weft_copy_op incoming[WEFT_BOUNCE_SLOTS];
  uint64_t begun, finished;
} weft_bounce_buffer;

/* The conn's `staged` decides the size. It is to be closed even if this fails. */
weft_status weft_bounce_open(weft_conn *conn);
void weft_bounce_close(weft_conn *conn);

bool weft_bounce_has_room(const weft_bounce_buffer *bounce);

/* Takes a slot for a request with one kind, and up to `data_bytes`. */
weft_outgoing *weft_bounce_send(weft_port *port, weft_request request);

/* Takes a slot for a put or a get of as many of the pages as it holds, and returns their number. One must fit. */
size_t weft_bounce_send_pages(weft_port *port, int kind, const weft_page *pages, size_t count, size_t page_bytes);

weft_status weft_bounce_progress(weft_conn *conn, bool *busy);

/* For a conn whose peer has left: forgets the outgoing messages, once the copier is through with them. */
weft_status weft_bounce_abandon(weft_conn *conn);
