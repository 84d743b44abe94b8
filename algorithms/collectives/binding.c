/* The calls of <weft/binding.h> that concern a coll. */
#include <sys/param.h>
#include <weft/binding.h>

#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/launcher.h"
#include "algorithms/collectives/messages/messenger.h"

/* Each peer and direction takes a cursor, of which a block has only so many. */
int weft_library_most_messages(const weft_coll *coll) {
  const messenger *m = coll->messenger;
  int blocks = MIN(MIN(m->site.max_blocks, m->site.places), MIN(m->site.resident_blocks, m->usual_blocks));
  int cursors = blocks * MOST_CURSORS;
  return 2 * m->site.ranks > cursors ? MIN(m->most_messages, cursors) : m->most_messages;
}

weft_status weft_library_enqueue(weft_coll *coll, weft_stream stream, weft_launch_fn *launch, void *context) {
  return weft_coll_enqueue(coll, stream, launch, context);
}

bool weft_library_has_selector(const weft_coll *coll) { return coll->selector; }

weft_status weft_library_ask_selector(const weft_coll *coll, const weft_call *call, weft_stream stream,
                                      const char **algorithm) {
  request asked;
  uint64_t capture;
  WEFT_TRY(weft_request_read(coll, call, NULL, &asked));
  WEFT_ON_DEVICE(weft_comm_device(coll->comm));
  WEFT_TRY(weft_stream_capture(stream, &capture));
  asked.query.captured = capture;
  weft_call_options selected = {sizeof selected};
  if (coll->selector) coll->selector(coll->selector_context, &asked.query, &selected);
  *algorithm = selected.algorithm;
  return WEFT_OK;
}
