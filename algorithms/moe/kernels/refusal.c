/* A refused call's turn. It moves nothing, but takes a slot of the first block lane, so that its call tag meets that of
 * whatever call each peer has made. Flags in the name of relayed ranks are left out: a relay compares for them. */
#include "algorithms/moe/kernels/slots.h"

WEFT_INLINE bool send_refusal(const moe_task *a, moe_flow flow) {
  const moe_constants *constants = &a->constants;
  moe_sequence sequence = next_sequence(constants, flow, 0, true, a->call_tag, 0);
  moe_links links = flow == COMBINES ? relayed_links(constants) : relay_links(constants);
  if (!await_room(constants, sequence, links)) return false;
  notify_domain(constants, sequence, 0, 1);
  if (links.count) notify_links(constants, sequence, links);
  return true;
}

WEFT_INLINE bool receive_refusals(const moe_task *a, moe_flow flow) {
  const moe_constants *constants = &a->constants;
  moe_sequence sequence = next_sequence(constants, flow, 0, false, a->call_tag, 0);
  moe_links links = flow == COMBINES ? relay_links(constants) : relayed_links(constants);
  if (!await_members(constants, sequence) || !await_links(constants, sequence, links)) return false;
  release_domain(constants, sequence);
  release_links(constants, sequence, links);
  return true;
}

/* A peer's dispatch may wait first for an announcement or first for rows, so both are sent before either is awaited. */
WEFT_INLINE bool refuse(const moe_task *a) {
  if (!enter(a)) return false;
  if (a->call_tag == moe_refusal_tag(MOE_COMBINE_CALL))
    return send_refusal(a, COMBINES) && receive_refusals(a, COMBINES);
  return send_refusal(a, DISPATCHES) && send_refusal(a, ANNOUNCEMENTS) && receive_refusals(a, DISPATCHES) &&
         receive_refusals(a, ANNOUNCEMENTS);
}

WEFT_BOUNDED_KERNEL(weft_moe_refusal_kernel, MOE_MOST_THREADS, moe_task, task) { leave(&task, refuse(&task)); }

/* Passes a failure that only the host knows of on to the domain's kernels. */
WEFT_BOUNDED_KERNEL(weft_moe_stop_kernel, MOE_MOST_THREADS, moe_constants, constants) {
  if (weft_thread_index() == 0) weft_fail(constants.watch, WEFT_FAULT_STOPPED, constants.rank, 0, 0, 0, 0);
}
