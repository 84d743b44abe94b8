/* How a collective constructor starts. Each rank prepares alone, all vote, and then they compare what they were asked
 * for. A rank that has failed still comes to the vote, or the others would wait for it:
 *
 *   WEFT_CREATION(creation, comm, rank_config);
 *   WEFT_TRY(weft_creation_gather(&creation, creation.status ?: prepare(&mine), &mine));
 *   int odd = weft_creation_odd_rank(&creation, sizeof mine.asked);
 */
#pragma once

#include <errno.h>
#include <weft/comm.h>
#include <weft/support.h>

typedef struct weft_creation {
  weft_comm *comm;
  weft_status status; /* of its beginning, which makes the comm's device current */
  weft_stream stream; /* for the constructor to make if it copies, so that it need not wait for the user's streams */
  void *configs;      /* by rank, once they have been gathered */
  size_t config_bytes;
  bool on_device;
  weft_device_scope scope;
} weft_creation;

/* Declares a creation in which each rank brings a `config`. It ends when it goes out of scope. */
#define WEFT_CREATION(name, comm, config) \
  __attribute__((cleanup(weft_creation_end))) weft_creation name = weft_creation_begin(comm, sizeof(config))

weft_creation weft_creation_begin(weft_comm *comm, size_t config_bytes);
void weft_creation_end(weft_creation *creation);

/* Collective. Votes on `prepared`, and then gathers every rank's config. */
static inline weft_status weft_creation_gather(const weft_creation *creation, weft_status prepared, const void *mine) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(creation->comm);
  WEFT_TRY(weft_vote(bootstrap, prepared));
  return weft_bootstrap_allgather(bootstrap, mine, creation->configs, creation->config_bytes);
}

/* The first rank whose config differs from rank 0's in its first `bytes`, or else 0. */
int weft_creation_odd_rank(const weft_creation *creation, size_t bytes);

/* The error for a rank that cannot `what` for lack of memory, where no vote would tell its peers. It aborts the
 * comm. */
static inline weft_status weft_abort_for_memory(weft_comm *comm, const char *what) {
  weft_comm_abort(comm);
  errno = ENOMEM;
  return weft_not_ok(weft_system_error(what));
}

/* Copies to the current device, and waits for that. */
weft_status weft_upload(void *device, const void *host, size_t bytes, weft_stream stream);
