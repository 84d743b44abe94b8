/* Messages in words. A journal has two for a group: its bytes in all, and what goes each way. A mismatch has two for
 * each end of a message: its envelope, and its direction. */
#include <inttypes.h>
#include <stdio.h>

#include "algorithms/collectives/messages/messenger.h"

#define REFUSED_BYTES UINT64_MAX

typedef union summary {
  struct {
    uint16_t messages, first_peer;
  } directions[2];
  uint64_t word;
} summary;

void weft_messenger_summarise(messenger *m, const weft_message *messages, int count) {
  summary s = {.word = 0};
  uint64_t bytes = 0;
  for (const weft_message *message = messages; message < messages + count; message++) {
    queue_kind w = message->direction == WEFT_SEND ? SENDING : RECEIVING;
    if (!s.directions[w].messages++) s.directions[w].first_peer = (uint16_t)message->peer;
    bytes += message->bytes;
  }
  m->group.call[0] = bytes;
  m->group.call[1] = s.word;
}

void weft_messenger_summarise_refusal(messenger *m) {
  summary s = {.word = 0};
  for (int i = m->group.queues; i--;) {
    const queue *q = &m->work[i].queue;
    s.directions[q->direction].messages += q->pieces;
    s.directions[q->direction].first_peer = q->peer;
  }
  m->group.call[0] = REFUSED_BYTES;
  m->group.call[1] = s.word;
}

static void describe_group(const uint64_t call[2], char *text, size_t capacity) {
  summary s = {.word = call[1]};
  char directions[2][64] = {"", ""};
  for (queue_kind w = SENDING; w <= RECEIVING; w++) {
    const char *noun = w == SENDING ? "send" : "receive", *towards = w == SENDING ? "to" : "from";
    int messages = s.directions[w].messages, peer = s.directions[w].first_peer;
    if (messages == 1) snprintf(directions[w], sizeof *directions, "a %s %s rank %d, ", noun, towards, peer);
    if (messages > 1)
      snprintf(directions[w], sizeof *directions, "%d %ss, the first %s rank %d, ", messages, noun, towards, peer);
  }
  if (call[0] == REFUSED_BYTES)
    snprintf(text, capacity, "sendrecv(%s%srefused)", directions[SENDING], directions[RECEIVING]);
  else
    snprintf(text, capacity, "sendrecv(%s%s%" PRIu64 " bytes in all)", directions[SENDING], directions[RECEIVING],
             call[0]);
}

weft_status weft_messenger_open_journal(messenger *m) {
  weft_journal_options options = {sizeof options, "groups of messages", describe_group, .deferred = true,
                                  .epoch = &m->constants.head->epoch};
  WEFT_TRY(weft_journal_open(m->comm, &options, &m->journal));
  m->constants.journal = m->journal.entries;
  return WEFT_OK;
}

bool weft_describe_message(const uint64_t call[2], char *text, size_t capacity) {
  if (call[1] != CALLED_SEND && call[1] != CALLED_RECEIVE) return false;
  const char *name = call[1] == CALLED_SEND ? "send" : "receive";
  uint64_t bytes = length_in(call[0]);
  uint32_t tag = tag_in(call[0]);
  const char *type = weft_type_name(tag - WEFT_TYPE_TAGS);
  if (tag == REFUSED_ALLTOALLV) name = "alltoallv";
  if (tag == REFUSED_FOR_UNKNOWN_PEER) name = "sendrecv";
  if (is_refusal(tag)) snprintf(text, capacity, "%s, which was refused", name);
  else if (type) snprintf(text, capacity, "%s(%" PRIu64 " bytes of %s)", name, bytes, type);
  else if (tag) snprintf(text, capacity, "%s(%" PRIu64 " bytes, type tag %u)", name, bytes, tag);
  else snprintf(text, capacity, "%s(%" PRIu64 " bytes)", name, bytes);
  return true;
}
