/* The relay does over any transport what that cannot do itself. The sender fills a slot of pinned host memory and
 * writes it to the same slot of the peer, whose proxy checks the message, carries it out and frees the slot.
 * A get is answered in its own slot, for the sender to read: so no message ever needs another, and none can deadlock.
 */
#pragma once

#include <weft/port.h>

#include "runtime/memory/mapping.h"
#include "runtime/transport/copier.h"

typedef struct weft_route weft_route;

enum { WEFT_RELAY_SLOTS = 16 };

/* Targets, beyond the numbers of ports. */
enum { WEFT_TARGET_MAILBOX = 1 << 16, WEFT_TARGET_FILLED, WEFT_TARGET_FREED };

/* A slot starts with this: a request of one kind. */
typedef struct weft_relay_message {
  _Alignas(64) uint32_t kind;
  uint32_t port;
  uint64_t offset, bytes;
  uint64_t value; /* a flag, or an addend */
} weft_relay_message;

/* The slots for incoming messages follow this, and then those for outgoing ones. */
typedef struct weft_relay_mailbox {
  _Alignas(64) uint64_t filled; /* messages that the peer has sent */
  _Alignas(64) uint64_t freed;  /* messages that it is through with */
} weft_relay_mailbox;

typedef struct weft_outgoing {
  weft_port *port;
  weft_chore chore; /* fills the slot, or empties it after a get */
  bool get;
  uint64_t bytes, to, read; /* of data; a get's offset in the window, and the number of its read */
} weft_outgoing;

typedef struct weft_relay {
  weft_mapping *mapping, *their_mapping;
  weft_registration own;
  bool registered;
  weft_remote theirs;
  size_t data_bytes; /* of a slot */

  weft_outgoing outgoing[WEFT_RELAY_SLOTS];
  uint64_t taken, sent, answered, fetched, retired; /* the stages of an outgoing message */
  weft_chore incoming[WEFT_RELAY_SLOTS];
  uint64_t begun, finished;
} weft_relay;

/* The route's `staged` decides the size. It is to be closed even if this fails. */
weft_status weft_relay_open(weft_route *route);
void weft_relay_close(weft_route *route);

bool weft_relay_has_room(const weft_relay *relay);

/* Takes a slot for a request with one kind, and up to `data_bytes`. */
void weft_relay_send(weft_port *port, weft_request request);

weft_status weft_relay_progress(weft_route *route, bool *busy);

/* For a route whose peer has left: forgets the outgoing messages, once the copier is through with them. */
weft_status weft_relay_abandon(weft_route *route);
