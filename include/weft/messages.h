/* Messages between two ranks of a coll, in which no other rank takes part.
 *
 * The k-th send from one rank to another goes to that one's k-th receive from it, however either groups its messages.
 * They are ordered with the coll's other calls, and can be captured in a graph from the first. */
#pragma once

#include <weft/coll.h>

typedef enum weft_direction {
  WEFT_SEND,
  WEFT_RECEIVE,
  WEFT_RECEIVE_UNCHECKED, /* may overlap the group's other buffers, whose shared bytes are then anything */
} weft_direction;

typedef struct weft_message {
  int peer;
  void *buffer; /* of any alignment; a send only reads it */
  size_t bytes; /* the same on both sides, or the comm fails */
  weft_direction direction;
} weft_message;

/* Queues a group of messages, which all progress together. A send may, but need not, end before its receive begins.
 * A message to this rank itself has its receive in the same group. `messages` is read before the call returns.
 * Of `options`, which may be NULL, blocks and threads count, and ranks may differ in them. So do `type_tags`: where a
 * send and its receive both have one, they must be the same, or the comm fails.
 * If the group fails on the device, every receive buffer is filled with 0xff bytes (0x80 if it is tagged as fnuz),
 * unless it is the very buffer that the rank sends itself.
 * If the group is refused, each of its messages keeps its place in its pair's order, and matches only a refused one. */
WEFT_API weft_status weft_sendrecv(weft_coll *coll, const weft_message *messages, int count, weft_stream stream,
                                   const weft_call_options *options);

/* weft_coll_refuse for a group, of whose messages only the peers and directions count. Give -1 for an unknown peer. */
WEFT_API weft_status weft_sendrecv_refuse(weft_coll *coll, const weft_message *messages, int count, weft_status refusal,
                                          weft_stream stream);

/* A new coll has connected a rank to its domain, its rail and the ranks next to it. This connects it to others.
 * Peers that are connected already are passed over; it waits until each of the rest has named this rank too.
 * If the call is refused, those of the rest that exist get the error too. */
WEFT_API weft_status weft_connect(weft_coll *coll, int count, const int *peers);

/* The same at both ends of a pair. */
WEFT_API bool weft_connected(const weft_coll *coll, int peer);

/* Part s of rank r's `out` becomes part r of rank s's `in`, which must be as long and of the same type. Every pair
 * must be connected. */
WEFT_API weft_status weft_alltoallv(weft_coll *coll, const void *in, weft_parts in_parts, void *out,
                                    weft_parts out_parts, weft_type type, weft_stream stream,
                                    const weft_call_options *options);
