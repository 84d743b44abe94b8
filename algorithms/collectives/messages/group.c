/* From a group of messages to its launch: check them, sort them into queues, cut them, and share out the blocks. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/port.h>
#include <weft/support.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/messages/messenger.h"

enum {
  PACKET_PIECES = 4,       /* a message that needs more is faster raw, fence and all */
  LEAST_PACKETS = 2 << 10, /* bytes of a piece, below which more pieces only add steps */
  COPIED_PIECE = 60 << 10,
  LONGEST_BITS = 38, /* keeps a message's count of pieces within 31 bits */
};

static weft_status check_message(const messenger *m, const weft_message *message, int index) {
  int rank = weft_comm_rank(m->comm), ranks = weft_comm_ranks(m->comm), peer = message->peer;
  WEFT_REQUIRE(peer >= 0 && peer < ranks, "message %d names rank %d, but there are %d", index, peer, ranks);
  WEFT_REQUIRE((unsigned)message->direction <= WEFT_RECEIVE_UNCHECKED, "message %d: %d is not a weft_direction", index,
               message->direction);
  WEFT_REQUIRE(message->bytes <= (size_t)1 << LONGEST_BITS, "message %d has %zu bytes; send at most 256 GiB at once",
               index, message->bytes);
  WEFT_REQUIRE(message->buffer || !message->bytes, "message %d has %zu bytes, but its buffer is NULL", index,
               message->bytes);
  int tag = m->tags ? m->tags[index] : WEFT_UNTAGGED;
  WEFT_REQUIRE(tag == WEFT_UNTAGGED || tag >= WEFT_OWN_TAGS || weft_type_name(tag - WEFT_TYPE_TAGS),
               "message %d: %d is not a type tag", index, tag);
  WEFT_REQUIRE(m->links[peer].connected, "ranks %d and %d are not connected; call weft_connect on both first", rank,
               peer);
  return WEFT_OK;
}

/* Messages are sorted by a key that has their peer, then their direction, then their index in the group. */
static uint64_t key_of(const weft_message *message, int index) {
  return (uint64_t)message->peer << 33 | (uint64_t)(message->direction != WEFT_SEND) << 32 | (uint32_t)index;
}

static int compare_words(const void *a, const void *b) {
  uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
  return (left > right) - (left < right);
}

/* How many of the sorted messages from `first` on belong to its queue. */
static int run_length(const messenger *m, int first, int count) {
  int end = first;
  while (end < count && m->order[end] >> 32 == m->order[first] >> 32) end++;
  return end - first;
}

static message_entry cut(const weft_message *message, size_t most, bool packets) {
  size_t pieces = MAX(1, howmany(message->bytes, most)), each = roundup(howmany(message->bytes, pieces), WEFT_LINE);
  return (message_entry){message->buffer, NULL, message->bytes, (uint32_t)pieces, (uint32_t)MIN(each, most), packets};
}

/* Both ends must come to the same, so this depends on the length and the ring alone. */
static message_entry cut_for(const messenger *m, const peer_link *to, const weft_message *message) {
  ring_shape shape = to->network ? m->constants.network : m->constants.local;
  size_t as_packets = (shape.slot_bytes - sizeof(slot_head) - shape.raw_bytes) / 2;
  if (to->network || message->bytes > PACKET_PIECES * as_packets) return cut(message, shape.raw_bytes, false);
  return cut(message, MIN(as_packets, MAX(LEAST_PACKETS, roundup(howmany(message->bytes, PACKET_PIECES), WEFT_LINE))),
             true);
}

/* An empty message has no elements to mistake. */
static uint32_t tag_of(const messenger *m, const weft_message *messages, uint32_t index) {
  return m->tags && messages[index].bytes ? m->tags[index] : WEFT_UNTAGGED;
}

static void add_message(messenger *m, queue *q, message_entry p, uint64_t tag) {
  p.envelope |= tag << TAG_SHIFT;
  m->work[m->entries++].message = p;
  q->pieces += p.pieces;
  q->end = (uint16_t)m->entries;
}

static queue *add_queue(messenger *m, int peer, queue_kind to_do) {
  const peer_link *to = &m->links[peer];
  queue *q = &m->work[m->group.queues++].queue;
  *q = (queue){to->remote,         .first = m->entries,   .peer = peer, .ring = to->ring + (to->network ? to_do : 0),
               .direction = to_do, .network = to->network};
  m->any_network |= to->network;
  return q;
}

/* Sends to this rank itself are followed, in `order`, by its receives. */
static weft_status list_copies(messenger *m, const weft_message *messages, const uint64_t *order, int sends,
                               int receives) {
  int rank = weft_comm_rank(m->comm);
  WEFT_REQUIRE(sends == receives,
               "rank %d sends %d messages to itself and receives %d; put each send in one group with its receive", rank,
               sends, receives);
  queue *q = add_queue(m, rank, COPYING);
  for (int i = 0; i < sends; i++) {
    const weft_message *send = &messages[(uint32_t)order[i]], *receive = &messages[(uint32_t)order[sends + i]];
    if (send->bytes != receive->bytes)
      return WEFT_ERROR(WEFT_MISMATCH, "rank %d sends %zu bytes to itself and receives %zu; give both the same length",
                        rank, send->bytes, receive->bytes);
    uint32_t tag = tag_of(m, messages, (uint32_t)order[sends + i]);
    if (!tags_match(tag, tag_of(m, messages, (uint32_t)order[i])))
      return WEFT_ERROR(WEFT_MISMATCH, "rank %d sends one type to itself and receives another; give both the same",
                        rank);
    message_entry p = cut(receive, COPIED_PIECE, false);
    p.source = send->buffer;
    if (p.source == p.buffer) p.pieces = 0, m->extents[(uint32_t)order[sends + i]].written = false;
    add_message(m, q, p, tag);
  }
  return WEFT_OK;
}

static weft_status list_queues(messenger *m, const weft_message *messages, int count) {
  int rank = weft_comm_rank(m->comm), own[2] = {0, 0}, first_own = 0;
  m->entries = 0;
  for (int first = 0, length; first < count; first += length) {
    length = run_length(m, first, count);
    bool is_own = m->order[first] >> 33 == (uint64_t)rank, again = is_own && own[SENDING];
    if (is_own && !again) first_own = first;
    if (is_own) own[m->order[first] >> 32 & 1] = length;
    m->entries += !again;
  }
  for (int first = 0, length; first < count; first += length) {
    int peer = (int)(m->order[first] >> 33);
    length = run_length(m, first, count);
    if (peer == rank) continue;
    queue *q = add_queue(m, peer, m->order[first] >> 32 & 1);
    for (int i = first; i < first + length; i++) {
      uint32_t index = (uint32_t)m->order[i];
      add_message(m, q, cut_for(m, &m->links[peer], &messages[index]), tag_of(m, messages, index));
    }
  }
  if (!own[SENDING] && !own[RECEIVING]) return WEFT_OK;
  return list_copies(m, messages, m->order + first_own, own[SENDING], own[RECEIVING]);
}

static weft_status check_overlaps(extent *extents, int count) {
  qsort(extents, count, sizeof *extents, compare_words);
  const extent *furthest[2] = {NULL, NULL}; /* of those written, and of all */
  for (const extent *e = extents; e < extents + count; e++) {
    if (e->start == e->end) continue;
    const extent *other = furthest[e->written];
    WEFT_REQUIRE(!other || other->end <= e->start,
                 "the buffers of messages %d and %d overlap; keep what a group receives apart from all else in it",
                 MIN(e->message, other->message), MAX(e->message, other->message));
    for (int all = !e->written; all < 2; all++)
      if (!furthest[all] || e->end > furthest[all]->end) furthest[all] = e;
  }
  return WEFT_OK;
}

/* How many blocks a queue can keep busy. Signals count pieces in order, so a network queue has one. */
static size_t useful_blocks(const messenger *m, const queue *q) {
  if (q->network) return 1;
  return MAX(1, MIN(q->pieces, q->direction == COPYING ? UINT16_MAX : (1U << m->constants.local.slot_bits) / 2));
}

static double weight(const messenger *m, const queue *q) { return useful_blocks(m, q) > 1 ? q->pieces - 1 : 0; }

/* Each queue has a cursor, and the blocks that are left go by its number of pieces. */
static void share_out(messenger *m, int blocks) {
  int spare = MAX(0, blocks - m->group.queues);
  double total = 0;
  for (int i = 0; i < m->group.queues; i++) total += weight(m, &m->work[i].queue);
  for (int i = 0; i < m->group.queues; i++) {
    queue *q = &m->work[i].queue;
    size_t share = weight(m, q) ? (size_t)(spare * weight(m, q) / total) : 0;
    q->first_cursor = m->group.cursors;
    q->blocks = (uint16_t)MIN(1 + share, useful_blocks(m, q));
    m->group.cursors += q->blocks;
    spare -= q->blocks - 1;
    total -= weight(m, q);
  }
  m->shape.blocks = MIN(blocks, m->group.cursors);
}

/* Once blocks must take several steps, twice as many gain more than the next kernel's early start. */
static int usual_blocks(const messenger *m) {
  size_t pieces = 0;
  for (int i = 0; i < m->group.queues; i++) pieces += m->work[i].queue.pieces;
  return m->usual_blocks * (pieces > (size_t)m->usual_blocks ? 2 : 1);
}

static weft_status choose_shape(messenger *m, weft_call_options options) {
  const weft_site *site = &m->site;
  int warp = site->warp_size, place = m->place_threads, max_threads = MIN(GROUP_THREADS, site->places * place);
  WEFT_REQUIRE(!options.algorithm, "messages have no algorithm \"%s\", nor any other; leave it NULL",
               options.algorithm);
  WEFT_REQUIRE(
      !options.threads || (options.threads % warp == 0 && options.threads > warp && options.threads <= max_threads),
      "threads is %d; messages take a multiple of %d from %d to %d", options.threads, warp, 2 * warp, max_threads);
  m->shape.threads = options.threads ?: place;
  int places_each = howmany(m->shape.threads, place);
  int limit = MIN(site->max_blocks, site->places / places_each);
  WEFT_REQUIRE(options.blocks >= 0 && options.blocks <= limit,
               "blocks is %d; this coll may keep from 1 to %d blocks of %d threads on the device", options.blocks,
               limit, m->shape.threads);
  share_out(m, options.blocks ?: MIN(MIN(limit, site->resident_blocks), usual_blocks(m)));
  if (m->group.cursors > m->shape.blocks * MOST_CURSORS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d blocks can serve %d peers and directions, not %d; allow more blocks",
                      m->shape.blocks, m->shape.blocks * MOST_CURSORS, m->group.cursors);
  bool alone = weft_comm_topology(m->comm)->ranks_per_device == 1;
  m->shape.remote = true;
  m->group.early = m->shape.early =
      m->can_start_early && (alone || places_each == 1) && 2 * m->shape.blocks * places_each <= site->places &&
      2 * m->shape.blocks <= site->resident_blocks; /* the next kernel starts while this one may yet have to wait */
  return WEFT_OK;
}

weft_status weft_messenger_prepare(messenger *m, const weft_message *messages, int count,
                                   const weft_call_options *given) {
  weft_call_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_TRY(weft_check_memory_kind(options.memory));
  WEFT_REQUIRE(count >= 0 && (messages || !count), "a group needs a count and that many messages");
  if (count > m->most_messages)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "a group on this coll holds up to %d messages, not %d; divide it, or raise WEFT_SCRATCH_BYTES",
                      m->most_messages, count);
  m->tags = options.type_tags;
  for (int i = 0; i < count; i++) {
    const weft_message *message = &messages[i];
    WEFT_TRY(check_message(m, message, i));
    uintptr_t start = (uintptr_t)message->buffer;
    size_t checked = message->direction == WEFT_RECEIVE_UNCHECKED ? 0 : message->bytes;
    m->order[i] = key_of(message, i);
    m->extents[i] = (extent){start, start + checked, i, message->direction != WEFT_SEND};
  }
  qsort(m->order, count, sizeof *m->order, compare_words);
  m->group = m->constants;
  m->any_network = false;
  WEFT_TRY(list_queues(m, messages, count));
  WEFT_TRY(check_overlaps(m->extents, count));
  return choose_shape(m, options);
}

weft_status weft_messenger_prepare_refusal(messenger *m, int tag) {
  int queues = 0;
  for (int peer = 0; peer < m->site.ranks; peer++)
    queues += !!m->refused[peer][SENDING] + !!m->refused[peer][RECEIVING];
  if (queues > m->most_messages)
    return WEFT_ERROR(WEFT_EXHAUSTED, "it has too many peers for one group; raise WEFT_SCRATCH_BYTES");
  m->group = m->constants;
  m->any_network = false;
  m->entries = queues;
  for (int peer = 0; peer < m->site.ranks; peer++) {
    for (queue_kind way = SENDING; way <= RECEIVING; way++) {
      message_entry all = {.envelope = (uint64_t)1 << FIRST_PIECE_SHIFT, .pieces = m->refused[peer][way]};
      if (all.pieces) add_message(m, add_queue(m, peer, way), all, tag);
    }
  }
  return choose_shape(m, (weft_call_options){0});
}

static weft_status upload_list(const messenger *m, weft_stream stream) {
  list_part load;
  for (int first = 0; first < m->entries; first += LIST_PART) {
    load.to = (work_entry *)(m->group.head + 1) + first;
    load.count = MIN(LIST_PART, m->entries - first);
    memcpy(load.work, m->work + first, load.count * sizeof *load.work);
    WEFT_TRY(weft_launch(&weft_store_list, (weft_shape){1, m->site.warp_size}, &load, stream));
  }
  return WEFT_OK;
}

static bool is_brief(const messenger *m) {
  bool brief = !m->any_network && m->group.cursors == m->shape.blocks;
  for (int i = 0; i < m->group.queues; i++) brief &= m->work[i].queue.pieces == m->work[i].queue.blocks;
  return brief;
}

static weft_status launch_kernels(const messenger *m, weft_stream stream) {
  if (m->any_network) weft_comm_wake(m->comm);
  if (m->entries > USUAL_LIST) {
    WEFT_TRY(upload_list(m, stream));
    return weft_launch(&weft_long_group, m->shape, &m->group, stream);
  }
  usual_launch args = {m->group}; /* a short launch is the start of one */
  memcpy(args.work, m->work, m->entries * sizeof *args.work);
  const weft_kernel *brief = m->entries <= SHORT_LIST ? &weft_brief_short_group : &weft_brief_group;
  return weft_launch(is_brief(m) ? brief : &weft_usual_group, m->shape, &args, stream);
}

weft_status weft_messenger_launch(void *context, weft_stream stream) {
  const messenger *m = context;
  if (!m->entries) return WEFT_OK;
  WEFT_TRY(launch_kernels(m, stream));
  weft_journal_launched(m->comm, &m->journal, m->group.call[0], m->group.call[1], stream);
  return WEFT_OK;
}
