/* What torchrun, mpirun, srun and `weft run` say about a job, in the environment. */
#pragma once

#include <netdb.h>

#include "runtime/base/support.h"

enum { WEFT_MAX_RANKS = 1 << 20 };

typedef struct weft_launcher {
  int ranks; /* that it has started */
  bool one_machine;
  uint64_t mark;         /* tells this job from others, but is no secret */
  char host[NI_MAXHOST]; /* rank 0's machine, or empty */
  int64_t store_port;    /* of torchrun's store on that machine, or 0 */
  const char *secret;    /* that the launcher has drawn at random, or NULL */
} weft_launcher;

/* Whether a launcher gives this process a rank and a number of ranks. */
bool weft_is_launched(void);

/* For a job of `ranks`. With no launcher it is all zero. */
weft_status weft_launcher_read(int ranks, weft_launcher *said);
