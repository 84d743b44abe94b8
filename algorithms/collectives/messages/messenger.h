/* The part of a coll that carries messages. It is given its memory and its limits, and knows nothing else of the
 * coll. */
#pragma once

#include <weft/algorithm.h>
#include <weft/journal.h>
#include <weft/messages.h>
#include <weft/window.h>

#include "algorithms/collectives/kernels/messages.h"

/* Zeroed memory that starts on a whole line, at the same place on every rank. */
typedef struct window_range {
  weft_window *window;
  size_t offset, bytes;
} window_range;

/* How this rank reaches a peer. */
typedef struct peer_link {
  uint64_t remote; /* this and the next as in a queue; a network peer has two rings here, one for each way */
  uint16_t ring;
  bool connected, network;
} peer_link;

/* The bytes of a buffer, for finding overlaps. */
typedef struct extent {
  uintptr_t start, end;
  int message;
  bool written;
} extent;

typedef struct messenger {
  weft_comm *comm;
  weft_site site;
  window_range network_pool;
  int usual_blocks, place_threads;
  bool can_start_early;
  group_launch constants;
  weft_journal journal;
  peer_link *links; /* by rank */
  int network_peers, most_network_peers;
  bool *rings_taken; /* for each pair of network rings */
  int most_messages; /* in a group */

  /* The group that has been prepared, and the room to prepare it in. */
  group_launch group;
  weft_shape shape;
  int entries;
  bool any_network;
  work_entry *work;
  uint64_t *order;
  extent *extents;
  weft_part *parts;       /* one for each rank */
  weft_message *exchange; /* two for each */
  uint8_t *exchange_tags; /* likewise */
  uint32_t (*refused)[2]; /* how many messages of a refused group go each way, by rank */
  const uint8_t *tags;    /* of the group's messages, or NULL */
} messenger;

/* Collective, with the comm's device current. Loads the kernels, and connects this rank to its domain, its rail and the
 * ranks next to it. `network` is used only if there are several domains. */
weft_status weft_messenger_create(weft_comm *comm, const weft_site *site, window_range scratch, window_range network,
                                  messenger **made);

/* Local, and takes NULL. This rank's groups must have ended. */
void weft_messenger_destroy(messenger *m);

weft_status weft_messenger_connect(messenger *m, int count, const int *peers);

/* Checks a group, and makes its work list for the next launch. */
weft_status weft_messenger_prepare(messenger *m, const weft_message *messages, int count,
                                   const weft_call_options *options);

/* The same for the messages that `refused` counts, which get that `tag`. */
weft_status weft_messenger_prepare_refusal(messenger *m, int tag);

/* Launches the prepared group, with the device current, and after this messenger's earlier groups. */
weft_status weft_messenger_launch(void *m, weft_stream stream);

/* Gives the messenger its journal, and a prepared group its words for that. */
weft_status weft_messenger_open_journal(messenger *m);
void weft_messenger_summarise(messenger *m, const weft_message *messages, int count);
void weft_messenger_summarise_refusal(messenger *m);

/* Puts one end of a mismatched message into words. Returns false if `call` is something else. */
bool weft_describe_message(const uint64_t call[2], char *text, size_t capacity);
