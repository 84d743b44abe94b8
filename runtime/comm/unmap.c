#include "runtime/comm/unmap.h"

#include "runtime/comm/registrar_state.h"

void weft_comm_unmap_soon(const weft_comm *comm, weft_mapping *mapping) {
  if (weft_mapping_release_at_once(mapping)) return;
  weft_retire(comm->registrar, mapping);
  weft_registrar_wake(comm->registrar, NULL);
}
