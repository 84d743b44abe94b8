/* A group of messages in the two words that a journal has for it: its bytes in all, and what goes each way. */
#include <inttypes.h>
#include <stdio.h>

#include "algorithms/collectives/messages/messenger.h"

typedef union summary {
  struct {
    uint16_t messages, first_peer;
  } ways[2];
  uint64_t word;
} summary;

void weft_messenger_summarise(messenger *m, const weft_message *messages, int count) {
  summary s = {.word = 0};
  uint64_t bytes = 0;
  for (const weft_message *message = messages; message < messages + count; message++) {
    way w = message->direction == WEFT_SEND ? SENDING : RECEIVING;
    if (!s.ways[w].messages++) s.ways[w].first_peer = (uint16_t)message->peer;
    bytes += message->bytes;
  }
  m->group.call[0] = bytes;
  m->group.call[1] = s.word;
}

static void describe_group(const uint64_t call[2], char *text, size_t capacity) {
  summary s = {.word = call[1]};
  char ways[2][64] = {"", ""};
  for (way w = SENDING; w <= RECEIVING; w++) {
    const char *noun = w == SENDING ? "send" : "receive", *towards = w == SENDING ? "to" : "from";
    int messages = s.ways[w].messages, peer = s.ways[w].first_peer;
    if (messages == 1) snprintf(ways[w], sizeof *ways, "a %s %s rank %d, ", noun, towards, peer);
    if (messages > 1) snprintf(ways[w], sizeof *ways, "%d %ss, the first %s rank %d, ", messages, noun, towards, peer);
  }
  snprintf(text, capacity, "sendrecv(%s%s%" PRIu64 " bytes in all)", ways[SENDING], ways[RECEIVING], call[0]);
}

weft_status weft_messenger_open_journal(messenger *m) {
  weft_journal_options options = {sizeof options, "groups of messages", describe_group, .deferred = true,
                                  .epoch = &m->constants.head->epoch};
  WEFT_TRY(weft_journal_open(m->comm, &options, &m->journal));
  m->constants.journal = m->journal.entries;
  return WEFT_OK;
}
