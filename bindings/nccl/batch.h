/* Every call that may be grouped becomes an operation. A group's operations run as one batch, as does a lone one. */
#pragma once

#include <weft/messages.h>

#include "bindings/nccl/comm.h"

/* How many collectives of one comm are launched before another rank of its job has its turn. */
enum { COLLECTIVES_AT_ONCE = 64 };

/* In the order in which a batch runs them. */
typedef enum phase { SET_UP, ONE_SIDED, COLLECTIVE, MESSAGE, TEAR_DOWN } phase;

typedef struct operation {
  phase phase;
  ncclComm_t comm;
  const outcome *refusal; /* why it is not to run, or NULL; it then only takes its turn, so that peers hear of that */

  ncclResult_t (*run)(const struct operation *op); /* to set up and tear down */
  const void *arguments; /* a batch keeps a copy; a collective's are its call_config, or NULL */
  size_t argument_bytes;

  /* To set up and tear down. */
  bool votes;                      /* it begins with a vote of the comm's ranks */
  bool shrinks;                    /* it begins with a shrink instead */
  bool blocks;                     /* even on a non-blocking comm */
  ncclComm_t child, *child_handle; /* the comm that it makes, and where the program has it */

  /* To launch. A message has its buffer in `call.out`, and its peer in `call.root`. A put has its destination in
   * `call.out`, and a wait for signals `receives`. */
  weft_call call;
  ncclDataType_t type;
  ncclRedOp_t op;
  bool premultiplied, factor_on_device; /* the operator may be gone by the time of the launch */
  uint64_t factor;                      /* or its address */
  bool receives, forwarded;
  bool routed; /* its arguments have been read, and `forwarded` is final */
  weft_stream stream;

  /* Its place in the batch. Comms and comm ids are numbered as they first appear. */
  int index, comm_index, comm_id, collectives_before;
} operation;

static inline bool weft_nccl_launches(const operation *op) { return op->phase != SET_UP && op->phase != TEAR_DOWN; }

/* A refusal keeps only its words: the caller has its result already. */
static inline weft_status weft_nccl_refusal_of(const operation *op) {
  return weft_nccl_recall(op->refusal), WEFT_INVALID;
}

typedef struct batch {
  operation *begin, *end;
} batch;

/* group.c */

/* Runs the operation, or adds it to this thread's group. From here on the child, if any, is the batch's to release. */
ncclResult_t weft_nccl_submit(operation *op);

/* The same for an operation that has been refused with `result`, which it returns. */
ncclResult_t weft_nccl_refuse(operation *op, ncclResult_t result);

/* Refuses an operation whose comm is not ready, and keeps it. Otherwise the operations that were kept take their turns,
 * ahead of this one. */
ncclResult_t weft_nccl_admit(const operation *op);

/* For a shrink whose comm is not ready, which `result` says and returns. Peers hear as soon as the comm is ready. */
ncclResult_t weft_nccl_refuse_early_shrink(ncclComm_t comm, ncclResult_t result);

/* weft_nccl_report, for calls that may be grouped: if one of a group is refused, all are. */
ncclResult_t weft_nccl_answer(ncclResult_t result);

/* If this thread is in a group, makes sure that it is in one of the fall-back's too. */
ncclResult_t weft_nccl_share_group(void);

/* batch.c */

/* Whether running it can wait for other ranks' hosts, or for the device. */
bool weft_nccl_may_wait(const operation *op);

/* Reorders the operations, and runs them. */
ncclResult_t weft_nccl_run(batch b);

/* launch.c */

enum { EVERY_COMM = -1 };

/* Gives the refusal to the operations of that comm. */
void weft_nccl_mark_refused(batch b, int comm_index, const outcome *refusal);

/* Whether the launch returns only when its kernel has ended, as on the CPU target's NULL stream. */
bool weft_nccl_is_synchronous(const operation *op);

/* Launches the collectives and messages of an ordered batch. Once one has been refused, so are the rest. */
ncclResult_t weft_nccl_launch(batch b, int comm_index);

ncclResult_t weft_nccl_estimate(batch b, ncclSimInfo_t *estimate);
