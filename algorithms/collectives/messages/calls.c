/* The calls of <weft/messages.h>, on a coll's messenger. */
#include <weft/support.h>
#include <weft/trace.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/uneven.h"
#include "algorithms/collectives/messages/messenger.h"

static weft_status launch_and_note(void *context, weft_stream stream) {
  const messenger *m = context;
  WEFT_TRY(weft_messenger_launch(context, stream));
  if (m->entries) weft_journal_launched(m->comm, &m->journal, m->group.call[0], m->group.call[1], stream);
  return WEFT_OK;
}

weft_status weft_sendrecv(weft_coll *coll, const weft_message *messages, int count, weft_stream stream,
                          const weft_call_options *options) {
  WEFT_REQUIRE(coll, "weft_sendrecv needs a coll");
  messenger *m = coll->messenger;
  WEFT_RANGE(m->comm, "sendrecv");
  WEFT_TRY(weft_messenger_prepare(m, messages, count, options));
  weft_messenger_summarise(m, messages, count);
  weft_log(WEFT_LOG_DEBUG, "rank %d: %d messages on %d x %d threads", weft_comm_rank(m->comm), count, m->shape.blocks,
           m->shape.threads);
  return count ? weft_coll_enqueue(coll, stream, launch_and_note, m) : weft_comm_status(m->comm);
}

weft_status weft_connect(weft_coll *coll, int count, const int *peers) {
  WEFT_REQUIRE(coll, "weft_connect needs a coll");
  return weft_messenger_connect(coll->messenger, count, peers);
}

bool weft_connected(const weft_coll *coll, int peer) {
  return coll && peer >= 0 && peer < weft_comm_ranks(coll->comm) && coll->messenger->links[peer].connected;
}

/* A message for each rank's part of a buffer. Empty ones go too, so that a count of 0 on one side alone is found. */
static weft_status list_parts(const messenger *m, const void *buffer, weft_parts given, weft_type type,
                              weft_direction direction, weft_message *messages) {
  WEFT_TRY(weft_parts_read(given, m->site.ranks, type, false, m->parts));
  for (int r = 0; r < m->site.ranks; r++) {
    weft_part part = m->parts[r];
    WEFT_TRY(weft_check_buffer(buffer, part.bytes, type));
    messages[r] = (weft_message){r, part.bytes ? (char *)buffer + part.offset : NULL, part.bytes, direction};
  }
  return WEFT_OK;
}

weft_status weft_alltoallv(weft_coll *coll, const void *in, weft_parts in_parts, void *out, weft_parts out_parts,
                           weft_type type, weft_stream stream, const weft_call_options *options) {
  WEFT_REQUIRE(coll, "weft_alltoallv needs a coll");
  WEFT_REQUIRE(weft_type_name(type), "%d is not a weft_type", type);
  const messenger *m = coll->messenger;
  WEFT_TRY(list_parts(m, in, in_parts, type, WEFT_SEND, m->exchange));
  WEFT_TRY(list_parts(m, out, out_parts, type, WEFT_RECEIVE, m->exchange + m->site.ranks));
  return weft_sendrecv(coll, m->exchange, 2 * m->site.ranks, stream, options);
}
