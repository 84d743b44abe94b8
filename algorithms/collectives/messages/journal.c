/* A group of messages in the two words that a journal has for it: its bytes in all, and what goes each way. */
#include <inttypes.h>
#include <stdio.h>

#include "algorithms/collectives/messages/messenger.h"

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
