/* The turn of a refused group. Each of its messages goes as an empty one, whose tag matches only the same refusal. */
#include "algorithms/collectives/messages/refusal.h"

#include <string.h>
#include <weft/support.h>

#include "algorithms/collectives/launch/refusal.h"
#include "algorithms/collectives/messages/messenger.h"

typedef struct refused_group {
  weft_coll *coll;
  const weft_message *messages;
  int count;
} refused_group;

/* The rank itself needs no telling. Nor does one that is not connected: its end of the message is refused too. */
static bool is_told(const messenger *m, int peer) {
  return m->links[peer].connected && peer != weft_comm_rank(m->comm);
}

static weft_status launch_counted(messenger *m, int tag, weft_stream stream) {
  WEFT_TRY(weft_messenger_prepare_refusal(m, tag));
  weft_messenger_summarise_refusal(m);
  return weft_messenger_launch(m, stream);
}

static weft_status launch_for_every_peer(messenger *m, int tag, bool sends, bool receives, weft_stream stream) {
  for (int peer = 0; peer < m->site.ranks; peer++) {
    m->refused[peer][SENDING] = sends && is_told(m, peer);
    m->refused[peer][RECEIVING] = receives && is_told(m, peer);
  }
  return launch_counted(m, tag, stream);
}

/* Any peer may have been meant, so every pair exchanges a refusal, and all take a collective's turn. Whatever a peer
 * does instead then meets one of these. A peer whose send was meant may be unable to go on, so it is heard first. */
static weft_status launch_for_unknown_peer(weft_coll *coll, bool receives, weft_stream stream) {
  WEFT_TRY(launch_for_every_peer(coll->messenger, REFUSED_FOR_UNKNOWN_PEER, true, receives, stream));
  WEFT_TRY(weft_refusal_launch(coll, "sendrecv", stream));
  return launch_for_every_peer(coll->messenger, REFUSED_FOR_UNKNOWN_PEER, false, !receives, stream);
}

static weft_status launch_group(void *context, weft_stream stream) {
  const refused_group *group = context;
  messenger *m = group->coll->messenger;
  if (group->count < 0 || !group->messages) return launch_for_unknown_peer(group->coll, false, stream);
  memset(m->refused, 0, m->site.ranks * sizeof *m->refused);
  for (const weft_message *message = group->messages; message < group->messages + group->count; message++) {
    bool receives = message->direction != WEFT_SEND;
    if (message->peer < 0 || message->peer >= m->site.ranks || (unsigned)message->direction > WEFT_RECEIVE_UNCHECKED)
      return launch_for_unknown_peer(group->coll, receives, stream);
    m->refused[message->peer][receives ? RECEIVING : SENDING] += is_told(m, message->peer);
  }
  return launch_counted(m, REFUSED_MESSAGE, stream);
}

weft_status weft_sendrecv_refuse(weft_coll *coll, const weft_message *messages, int count, weft_status refusal,
                                 weft_stream stream) {
  WEFT_REQUIRE(coll && refusal != WEFT_OK, "weft_sendrecv_refuse needs a coll and an error");
  if (!count) return refusal;
  return weft_stream_order_refuse(&coll->order, stream, refusal, "sendrecv", launch_group,
                                  &(refused_group){coll, messages, count});
}

static weft_status launch_alltoallv(void *m, weft_stream stream) {
  return launch_for_every_peer(m, REFUSED_ALLTOALLV, true, true, stream);
}

weft_status weft_alltoallv_refuse(weft_coll *coll, weft_status refusal, weft_stream stream) {
  return weft_stream_order_refuse(&coll->order, stream, refusal, "alltoallv", launch_alltoallv, coll->messenger);
}
