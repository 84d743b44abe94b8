/* What the host hands to the kernels of messages, and the memory that both rely on.
 *
 * All that one rank sends to another is cut into pieces, which both number from the coll's creation on. Piece n goes
 * through slot n % slots of the pair's ring. So the two need to agree on nothing but a message's length: any block of
 * either may take any piece. */
#pragma once

#include <weft/coll.h>
#include <weft/gpu.h>
#include <weft/handles.h>

/* The data in a slot follows this: first room for it raw, then, within a domain, room for it as packets. */
typedef struct slot_head {
  uint64_t header; /* of the piece in this slot: the stamp of the next lap, FIRST_PIECE, and its message's envelope */
  uint64_t padding[7];
  uint64_t credit; /* the stamp of the lap for which the same slot at the peer is free */
  uint64_t more_padding[7];
} slot_head;

enum {
  STAMP_SHIFT = 48, /* a stamp is a count of laps at the top of a word, where it wraps with the word */
  FIRST_PIECE_SHIFT = 47,
  TAG_SHIFT = 39, /* an envelope is what a send and its receive compare: a type tag of 8 bits, above the length */

  /* A packet's flag repeats after 2^31 pieces, so each slot's packets are cleared twice as often. */
  PIECES_BETWEEN_CLEARS = 1 << 30,

  /* How a mismatch names the two ends, where a collective has its number. */
  CALLED_SEND = 14,
  CALLED_RECEIVE = 15,
};

/* The tags of messages that stand for refused ones. They lie between those of weft's types and the program's own. */
enum { REFUSED_MESSAGE = WEFT_OWN_TAGS - 3, REFUSED_ALLTOALLV, REFUSED_FOR_UNKNOWN_PEER };

WEFT_ANYWHERE uint64_t length_in(uint64_t envelope) { return envelope % ((uint64_t)1 << TAG_SHIFT); }
WEFT_ANYWHERE uint32_t tag_in(uint64_t envelope) { return (uint8_t)(envelope >> TAG_SHIFT); }
WEFT_ANYWHERE bool is_refusal(uint32_t tag) { return tag >= REFUSED_MESSAGE && tag < WEFT_OWN_TAGS; }

/* A message with no tag matches any but a refused one. */
WEFT_ANYWHERE bool tags_match(uint32_t a, uint32_t b) { return a == b || (!(a && b) && !is_refusal(a | b)); }

typedef struct ring_shape {
  uint32_t slot_bits; /* there are two to this power */
  uint32_t slot_bytes;
  uint32_t raw_bytes;
} ring_shape;

WEFT_ANYWHERE size_t ring_offset(ring_shape shape, uint32_t ring) {
  return (size_t)(ring << shape.slot_bits) * shape.slot_bytes;
}

/* One direction of a pair. The upper half counts its pieces, and the lower the blocks that have read that count. */
typedef struct piece_counter {
  uint64_t word;
  uint64_t padding[3];
} piece_counter;

/* The range of the scratch window starts with this. Then come the work list of a large group and a ring for each
 * peer. */
typedef struct messages_head {
  uint64_t epoch;   /* of this rank's groups, which concerns no peer */
  uint64_t cleaner; /* marks the latest epoch in which a block took on the clean-up of a failure */
  uint64_t padding[14];
  piece_counter counters[WEFT_MAX_DOMAIN][2]; /* by ring and direction */
} messages_head;

/* One direction of a pair in different domains. The channel's signals count pieces one way, and credits the other. */
typedef struct network_end {
  weft_channel channel;
  uint64_t counter;
} network_end;

typedef enum queue_kind { SENDING, RECEIVING, COPYING, IDLE } queue_kind;

/* A message, and how it is cut. Or a queue's refused messages, each of which is an empty piece with FIRST_PIECE. */
typedef struct message_entry {
  char *buffer;
  const char *source; /* of a message to this rank itself */
  uint64_t envelope;
  uint32_t pieces; /* one even if it is empty */
  uint32_t piece_bytes : 31, packets : 1;
} message_entry;

/* A group's messages to one peer, or from it. Its blocks take their pieces in turn, each with a cursor of its own. */
typedef struct queue {
  uint64_t remote;     /* the peer's ring: its address, or else its offset in the network window */
  uint32_t pieces;     /* of all its messages, which may wrap */
  uint16_t first, end; /* its messages in the work list */
  uint16_t first_cursor, blocks;
  uint16_t peer;
  uint16_t ring;     /* this rank's, among the local or the network ones */
  uint8_t direction; /* a queue_kind */
  uint8_t network;   /* the peer is in another domain */
} queue;

/* A group's work list is its queues, and then their messages. */
typedef union work_entry {
  struct queue queue;
  struct message_entry message;
} work_entry;

typedef struct group_launch {
  messages_head *head;
  weft_watch *watch;
  char *local_rings, *network_rings;
  network_end *network_ends; /* by ring */
  ring_shape local, network;
  uint16_t queues, cursors; /* block b has cursors b, b + blocks, and so on */
  bool early;               /* there is room for the next kernel beside this one */
  weft_journal_entry *journal;
  uint64_t call[2]; /* for the journal */
} group_launch;

/* A launch costs the host more the longer its arguments are, so there are kernels for three sizes of list. A long one
 * lies behind the head, where launches of weft_store_list have put it. */
enum { SHORT_LIST = 8, USUAL_LIST = 40, LIST_PART = 124, MOST_CURSORS = 1024 };

/* The largest block. Its threads need more registers than a packet algorithm's, so half as many fit in a place. */
enum { GROUP_THREADS = 512 };

typedef struct short_launch {
  group_launch group;
  work_entry work[SHORT_LIST];
} short_launch;

typedef struct usual_launch {
  group_launch group;
  work_entry work[USUAL_LIST];
} usual_launch;

typedef struct list_part {
  work_entry *to;
  uint32_t count;
  work_entry work[LIST_PART];
} list_part;

/* A group is brief if it stays within the domain and has a block for each piece. */
WEFT_API const weft_kernel weft_brief_short_group, weft_brief_group, weft_usual_group, weft_long_group, weft_store_list;
