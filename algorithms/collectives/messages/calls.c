/* The calls of <weft/messages.h>, on a coll's messenger. */
#include <string.h>
#include <weft/support.h>
#include <weft/trace.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/launch/uneven.h"
#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/collectives/messages/refusal.h"

static weft_status call_group(weft_coll *coll, const weft_message *messages, int count, weft_stream stream,
                              const weft_call_options *options) {
  messenger *m = coll->messenger;
  WEFT_RANGE(m->comm, "sendrecv");
  WEFT_TRY(weft_messenger_prepare(m, messages, count, options));
  weft_messenger_summarise(m, messages, count);
  weft_log(WEFT_LOG_DEBUG, "rank %d: %d messages on %d x %d threads", weft_comm_rank(m->comm), count, m->shape.blocks,
           m->shape.threads);
  return count ? weft_coll_enqueue(coll, stream, weft_messenger_launch, m) : weft_comm_status(m->comm);
}

weft_status weft_sendrecv(weft_coll *coll, const weft_message *messages, int count, weft_stream stream,
                          const weft_call_options *options) {
  WEFT_REQUIRE(coll, "weft_sendrecv needs a coll");
  weft_status status = call_group(coll, messages, count, stream, options);
  return status == WEFT_OK ? WEFT_OK : weft_sendrecv_refuse(coll, messages, count, status, stream);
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

static weft_status call_alltoallv(weft_coll *coll, const void *in, weft_parts in_parts, void *out, weft_parts out_parts,
                                  weft_type type, weft_stream stream, const weft_call_options *given) {
  const messenger *m = coll->messenger;
  int count = 2 * m->site.ranks;
  weft_call_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_REQUIRE(weft_type_name(type), "%d is not a weft_type", type);
  WEFT_TRY(weft_check_own_tag(&options, type, false));
  WEFT_TRY(list_parts(m, in, in_parts, type, WEFT_SEND, m->exchange));
  WEFT_TRY(list_parts(m, out, out_parts, type, WEFT_RECEIVE, m->exchange + m->site.ranks));
  memset(m->exchange_tags, options.type_tags ? *options.type_tags : WEFT_TYPE_TAGS + (int)type, count);
  options.size = sizeof options;
  options.type_tags = m->exchange_tags;
  return call_group(coll, m->exchange, count, stream, &options);
}

weft_status weft_alltoallv(weft_coll *coll, const void *in, weft_parts in_parts, void *out, weft_parts out_parts,
                           weft_type type, weft_stream stream, const weft_call_options *options) {
  WEFT_REQUIRE(coll, "weft_alltoallv needs a coll");
  return weft_alltoallv_refuse(coll, call_alltoallv(coll, in, in_parts, out, out_parts, type, stream, options), stream);
}
