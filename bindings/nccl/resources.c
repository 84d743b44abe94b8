/* A comm's operators, registrations and windows. */
#include <stdlib.h>

#include "bindings/nccl/comm.h"

ncclResult_t weft_nccl_resource_add(ncclComm_t comm, resource *t) {
  resource *kept = malloc(sizeof *kept);
  if (!kept) return OUT_OF_MEMORY;
  if (!t->key) t->key = (uintptr_t)kept;
  *kept = *t;
  pthread_mutex_lock(&comm->lock);
  kept->next = comm->resources;
  comm->resources = kept;
  pthread_mutex_unlock(&comm->lock);
  return ncclSuccess;
}

static bool find(ncclComm_t comm, resource *t, bool take) {
  pthread_mutex_lock(&comm->lock);
  resource **link = &comm->resources;
  while (*link && ((*link)->kind != t->kind || (t->key && (*link)->key != t->key))) link = &(*link)->next;
  resource *found = *link;
  if (found) *t = *found;
  if (found && take) *link = found->next;
  pthread_mutex_unlock(&comm->lock);
  if (!found) return false;
  if (take) free(found);
  return true;
}

bool weft_nccl_resource_read(ncclComm_t comm, resource *t) { return find(comm, t, false); }
bool weft_nccl_resource_take(ncclComm_t comm, resource *t) { return find(comm, t, true); }
