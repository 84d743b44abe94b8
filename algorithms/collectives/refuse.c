/* weft_coll_refuse, which may be for a collective or for messages. */
#include <string.h>
#include <weft/messages.h>
#include <weft/support.h>

#include "algorithms/collectives/launch/refusal.h"
#include "algorithms/collectives/messages/refusal.h"

weft_status weft_coll_refuse(weft_coll *coll, const char *call, weft_status refusal, weft_stream stream) {
  WEFT_REQUIRE(coll && call && refusal != WEFT_OK, "weft_coll_refuse needs a coll, a call's name and an error");
  if (strcmp(call, "alltoallv") == 0) return weft_alltoallv_refuse(coll, refusal, stream);
  if (strcmp(call, "sendrecv") == 0) return weft_sendrecv_refuse(coll, &(weft_message){-1}, 1, refusal, stream);
  return weft_refuse_if_error(coll, call, refusal, stream);
}
