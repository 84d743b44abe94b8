/* The bootstrap, as the rest of the runtime sees it. */
#pragma once

#include "runtime/bootstrap/mesh.h"

struct weft_bootstrap {
  weft_job job;
  weft_mesh *mesh;
};

/* Collective, for ranks that have met. The rank table goes to weft_mesh_create. */
weft_status weft_bootstrap_start(const weft_job *job, weft_rank_table *table, weft_bootstrap **bootstrap);

/* weft_bootstrap_send and weft_bootstrap_receive, for the runtime's own tags too. */
weft_status weft_message_send(weft_bootstrap *bootstrap, int peer, uint64_t tag, const void *data, size_t bytes);
weft_status weft_message_receive(weft_bootstrap *bootstrap, int peer, uint64_t tag, void *data, size_t bytes);
