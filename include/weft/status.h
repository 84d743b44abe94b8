/* How every host call reports its outcome. */
#pragma once

#include <weft/base.h>

#ifdef __cplusplus
#define WEFT_API extern "C"
#else
#define WEFT_API extern
#endif

/* A call that fails leaves its outputs alone and prints nothing. */
typedef enum weft_status {
  WEFT_OK = 0,
  WEFT_INVALID,     /* an argument or a setting is wrong */
  WEFT_UNSUPPORTED, /* the request is valid, but this machine or this memory cannot serve it */
  WEFT_EXHAUSTED,   /* memory, descriptors or one of weft's documented limits ran out */
  WEFT_SYSTEM,      /* the operating system refused */
  WEFT_GPU,         /* the GPU runtime refused */
  WEFT_TIMEOUT,     /* a rank did not come before the deadline */
  WEFT_PEER_LOST,   /* a rank died, left, or cannot be reached */
  WEFT_MISMATCH,    /* ranks made different calls */
  WEFT_ABORTED,     /* some rank called weft_comm_abort */
} weft_status;

#ifndef WEFT_AT_RUN_TIME
/* The enumerator's name, such as "WEFT_TIMEOUT". */
WEFT_API const char *weft_status_name(weft_status status);

/* The cause and the remedy of this thread's latest failed call. Valid until its next one. */
WEFT_API const char *weft_last_error(void);
#endif

/* Returns from the calling function unless `call` succeeds. */
#define WEFT_TRY(call)                              \
  do {                                              \
    weft_status weft_tried_ = (call);               \
    if (weft_tried_ != WEFT_OK) return weft_tried_; \
  } while (0)
