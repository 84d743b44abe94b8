/* Who this rank is and how it meets the others: the options, completed from the launcher's environment. */
#pragma once

#include <weft/bootstrap.h>

#include "runtime/base/address.h"
#include "runtime/bootstrap/launcher.h"

enum { WEFT_SECRET_BYTES = 96, WEFT_HOST_ID_BYTES = 64 };

/* Where the ranks meet, and what admits to it. This is what a weft_id holds. */
typedef struct weft_rendezvous_address {
  uint32_t magic;
  weft_address address;
  uint8_t secret[WEFT_SECRET_BYTES];
} weft_rendezvous_address;

#define WEFT_RENDEZVOUS_MAGIC 0x31666577U

typedef struct weft_job {
  int rank, ranks;
  weft_rendezvous_address rendezvous;
  bool hosted; /* the rendezvous was open before any rank came; otherwise rank 0 opens it */

  /* Where rank 0 tells the others what `rendezvous` lacks: its address, its secret or both. The key is empty if
   * nothing is lacking. */
  weft_address store;
  char store_key[32];

  weft_allgather_fn *allgather;
  void *context;
  char interface[WEFT_INTERFACE_BYTES], host_id[WEFT_HOST_ID_BYTES];
  char given_secret[WEFT_SECRET_BYTES + 1]; /* the option, which a grow needs again */
  _Atomic int64_t timeout_ms;               /* 0 for none; any thread may change it */
  int64_t heartbeat_ms, stall_ms;           /* 0 for none */
  bool hold;
  bool is_child, no_multicast;
  bool by_environment; /* its ranks have met where that says, or those of the comm that it is shrunk from */
  bool has_parent;     /* which this rank grows; such a comm has numbers of its own, and so is no child */
} weft_job;

weft_status weft_job_read(const weft_options *options, weft_job *job);

/* A child's job, but for `rank` and `ranks`. With no `interface`, it is to listen where the parent does. */
weft_status weft_job_inherit(const weft_job *parent, const weft_options *options, weft_job *job);

/* Takes the option of that name, of which 0 changes nothing. */
weft_status weft_job_set_timeout(weft_job *job, int64_t timeout_ms);

/* `given`, else the setting, else empty. */
weft_status weft_interface_read(const char *given, char interface[WEFT_INTERFACE_BYTES]);
