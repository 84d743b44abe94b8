/* What the NCCL drop-in needs of weft beyond the public calls. These may change. */
#pragma once

#include <weft/coll.h>

typedef struct weft_library_hooks {
  /* Rewrites each new error message, so that it names a setting as the user has given it. */
  void (*rename_settings)(char *message, size_t capacity);
  /* Whether this thread is to stop waiting for other ranks to come to a rendezvous. It then gets WEFT_ABORTED. */
  bool (*gives_up)(void);
} weft_library_hooks;

/* Call it before any other function, while there is one thread. The hooks must stay where they are. */
WEFT_API void weft_library_set_hooks(const weft_library_hooks *hooks);

/* How many messages a group on this coll may have, whoever their peers are. */
WEFT_API int weft_library_most_messages(const weft_coll *coll);

/* Calls `launch` so that its kernels on `stream` are ordered with the coll's calls. An error fails the comm. */
WEFT_API weft_status weft_library_enqueue(weft_coll *coll, weft_stream stream,
                                          weft_status (*launch)(void *context, weft_stream stream), void *context);

/* Whether the coll has a selector. */
WEFT_API bool weft_library_has_selector(const weft_coll *coll);

/* Sets `algorithm` to what that selector names for the call, which may be nothing or no algorithm of the coll. */
WEFT_API weft_status weft_library_ask_selector(const weft_coll *coll, const weft_call *call, weft_stream stream,
                                               const char **algorithm);
