#include "runtime/state/comm.h"

weft_status weft_comm_copy(const weft_comm *comm, void *to, const void *from, size_t bytes) {
  WEFT_TRY(weft_memcpy(to, from, bytes, comm->stream));
  return weft_stream_synchronize(comm->stream);
}

weft_status weft_comm_fill(const weft_comm *comm, void *to, int byte, size_t bytes) {
  WEFT_TRY(weft_memset(to, byte, bytes, comm->stream));
  return weft_stream_synchronize(comm->stream);
}

weft_status weft_comm_await_tracked(const weft_comm *comm) {
  for (const weft_tracked *entry = comm->tracked; entry; entry = entry->next)
    WEFT_TRY(weft_event_synchronize(entry->event));
  return WEFT_OK;
}

int weft_comm_rank(const weft_comm *comm) { return comm->rank; }
int weft_comm_ranks(const weft_comm *comm) { return comm->ranks; }
int weft_comm_device(const weft_comm *comm) { return comm->device; }
weft_bootstrap *weft_comm_bootstrap(const weft_comm *comm) { return comm->bootstrap; }
weft_watch *weft_comm_watch(const weft_comm *comm) { return &weft_own_control(comm)->watch; }
const weft_topology *weft_comm_topology(const weft_comm *comm) { return &comm->topology; }

int weft_comm_domain(const weft_comm *comm, int rank) {
  return rank >= 0 && rank < comm->ranks ? comm->members[rank].domain : -1;
}
