/* How the ranks of a plan compare their calls. Within a domain the turn's descriptors serve. To each peer in another
 * domain the grid's first block sends one, over a channel of its own. */
#pragma once

#include <weft/device/channel.h>

#include "algorithms/plan/kernels/shared.h"

/* For the control warp. What peers did in their last call then comes before this rank's next. */
WEFT_INLINE bool check_domain(weft_turn turn) {
  bool agreed = weft_turn_agree_and_release(turn);
  WEFT_ROLLED
  for (int peer = (int)weft_warp().index; peer < turn.ranks; peer += (int)weft_warp_size())
    weft_follow_earlier_kernels(weft_turn_mailbox(turn, turn.task->head, peer)->descriptor);
  return agreed;
}

WEFT_INLINE call_descriptors *descriptors_for(const weft_channel *channel, int rank) {
  return (call_descriptors *)channel->local + rank;
}

WEFT_INLINE void send_descriptors(const thread_state *t) {
  WEFT_ROLLED
  for (int i = (int)t->group.index; i < t->plan->remote_peers; i += (int)t->group.size) {
    const weft_channel *channel = &t->plan->descriptor_channels[i];
    uint64_t *from = descriptors_for(channel, channel->peer)->outgoing[t->flag % 2];
    uint64_t *to = descriptors_for(channel, channel->watch->rank)->incoming[t->flag % 2];
    from[0] = t->turn.task->call.count;
    from[1] = t->turn.task->call.form;
    weft_port_request(weft_thread(), channel, WEFT_REQUEST_PACKETS, (char *)to - channel->local,
                      (char *)from - channel->local, 2 * sizeof *from, t->flag);
  }
}

/* Waits for the descriptors of the peers in other domains. With `flushes`, this rank's own have then left too. */
WEFT_OUTLINE bool check_remote_peers(const plan_task *a, uint32_t flag, bool flushes) {
  bool ok = true;
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < a->plan.remote_peers && ok; i += (int)weft_block_threads()) {
    const weft_channel *channel = &a->plan.descriptor_channels[i];
    const weft_packet16 *theirs = (const weft_packet16 *)descriptors_for(channel, channel->peer)->incoming[flag % 2];
    uint64_t count, form;
    ok = weft_packet16_read_as(WEFT_WAIT_CALL, channel->watch, channel->peer, &theirs[0], flag, &count) &&
         weft_packet16_read_as(WEFT_WAIT_CALL, channel->watch, channel->peer, &theirs[1], flag, &form) &&
         weft_same_call(&a->task, &channel->peer, count, form) && (!flushes || weft_flush(weft_thread(), channel));
  }
  return ok;
}
