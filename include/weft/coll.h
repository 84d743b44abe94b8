/* Collectives. A coll is a communicator's context for them. Everything is set up by weft_coll_create, so a call can be
 * captured in a graph from the first.
 *
 * One thread calls at a time. Buffers need only their element's alignment; large calls are fastest when they are
 * registered, as a captured call's input is, or lie in windows. A call is in place, as each says below, or its buffers
 * are apart. A buffer that a rank has no use for may be NULL. If a call fails on the device, `out` is filled with 0xff
 * bytes (0x80 for the fnuz types, whose NaN that is), but for input that a call in place would leave as it is.
 * weft_comm_status says why.
 *
 * A call that is refused moves nothing, but still takes its turn on its stream. If every rank has had the same
 * collective refused, the comm stays healthy. Otherwise it fails with WEFT_MISMATCH. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>
#include <weft/types.h>

typedef struct weft_coll weft_coll;

#define WEFT_RANK_ORDER (-1) /* for `any_order`, whatever WEFT_ORDER says */

/* The same on every rank, but for the address of the scratch. Zero means the default. */
typedef struct weft_coll_options {
  size_t size;          /* sizeof(weft_coll_options) */
  size_t scratch_bytes; /* default WEFT_SCRATCH_BYTES, or 48 MiB; a call that does not fit is split */
  int max_blocks;       /* for any one call; default WEFT_MAX_BLOCKS, or what the device holds at once */
  void *scratch;        /* `scratch_bytes` from weft_alloc, which are the coll's until every rank has destroyed it */
  int any_order;        /* if 1, a switch may reduce, in an order of its own; default WEFT_ORDER */
} weft_coll_options;

/* Collective. `options` may be NULL. */
WEFT_API weft_status weft_coll_create(weft_comm *comm, const weft_coll_options *options, weft_coll **coll);

/* Local, and before the comm. Waits for this rank's eager calls; its graphs must have ended. */
WEFT_API void weft_coll_destroy(weft_coll *coll);

/* Local. Waits for this rank's eager calls, on whichever streams, and then returns the comm's status. */
WEFT_API weft_status weft_coll_synchronize(weft_coll *coll);

/* The comm that the coll was made on. */
WEFT_API weft_comm *weft_coll_comm(const weft_coll *coll);

/* A type tag names the elements of data that is moved as bytes, so that ranks can compare them. */
enum {
  WEFT_UNTAGGED,
  WEFT_TYPE_TAGS,     /* plus a weft_type */
  WEFT_OWN_TAGS = 32, /* from here to 255, for types that weft lacks */
};

/* What a caller says of a call's buffers on every rank. It is a hint for the choice of algorithm: kernels find out
 * for themselves where the buffers lie, so a false one costs only time. */
typedef enum weft_memory_kind {
  WEFT_MEMORY_UNKNOWN,
  WEFT_MEMORY_PLAIN,      /* peers cannot reach them */
  WEFT_MEMORY_REGISTERED, /* peers can read the inputs */
  WEFT_MEMORY_WINDOWS,    /* peers can read the inputs and write the outputs */
} weft_memory_kind;

/* "unknown", "plain", "registered" or "windows"; NULL for any other value. */
WEFT_API const char *weft_memory_kind_name(weft_memory_kind memory);

/* The same on every rank, but for the factor and the extra arguments. Zero leaves the choice to weft. Algorithm,
 * blocks and threads do not change the result's bits. */
typedef struct weft_call_options {
  size_t size;           /* sizeof(weft_call_options) */
  const char *algorithm; /* one of weft_algorithm_name; default WEFT_ALGORITHM */
  int blocks;
  int threads; /* two or more whole warps; up to 1024 for packet algorithms, else 512 */
  weft_accumulation accumulation;
  bool f32_wire;         /* a domain's partial results cross the network as f32, if the type is a narrower float */
  bool factor_on_device; /* then the kernel reads the factor when it runs; otherwise the call copies it */
  const void *factor;    /* for WEFT_PREMULTIPLIED_SUM: one element, by which this rank's input is multiplied */
  const void *extra;     /* for an algorithm of your own that takes more arguments: see <weft/algorithm.h> */
  /* A type tag for each message of a group; or one of your own for a call that moves such a type as WEFT_U8. A group
   * of calls has one of those, or WEFT_UNTAGGED, for each. */
  const uint8_t *type_tags;
  weft_memory_kind memory;
  bool captured; /* only for weft_coll_choice and weft_coll_estimate, which have no stream to tell them */
} weft_call_options;

/* Gives every rank the reduction of all ranks' `in`. In place if `in` is `out`. */
WEFT_API weft_status weft_allreduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type,
                                    weft_op op, weft_stream stream, const weft_call_options *options);

/* The same, for the root alone. */
WEFT_API weft_status weft_reduce(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, weft_op op,
                                 int root, weft_stream stream, const weft_call_options *options);

/* Gives every rank the root's `in`. In place if `in` is `out`. */
WEFT_API weft_status weft_broadcast(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                                    weft_stream stream, const weft_call_options *options);

/* In the next five, a buffer may have a part of `count` elements for each rank, in rank order. A call is in place if
 * the smaller buffer is this rank's part of the larger. */

/* Part r of every `out` becomes rank r's `in`. */
WEFT_API weft_status weft_allgather(weft_coll *coll, const void *in, void *out, size_t count, weft_type type,
                                    weft_stream stream, const weft_call_options *options);

/* The same, for the root alone. */
WEFT_API weft_status weft_gather(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                                 weft_stream stream, const weft_call_options *options);

/* Rank r's `out` becomes the reduction of part r of every `in`. */
WEFT_API weft_status weft_reduce_scatter(weft_coll *coll, const void *in, void *out, size_t count, weft_type type,
                                         weft_op op, weft_stream stream, const weft_call_options *options);

/* Rank r's `out` becomes part r of the root's `in`. */
WEFT_API weft_status weft_scatter(weft_coll *coll, const void *in, void *out, size_t count, weft_type type, int root,
                                  weft_stream stream, const weft_call_options *options);

/* Part s of rank r's `out` becomes part r of rank s's `in`. In place if `in` is `out`. */
WEFT_API weft_status weft_alltoall(weft_coll *coll, const void *in, void *out, size_t count, weft_type type,
                                   weft_stream stream, const weft_call_options *options);

/* No rank's stream gets past this until every rank's has come to it. */
WEFT_API weft_status weft_coll_barrier(weft_coll *coll, weft_stream stream, const weft_call_options *options);

/* The arguments of any of the calls above. What its collective has no use for is ignored. */
typedef struct weft_call { /* NOLINT(clang-analyzer-optin.performance.Padding): programs rely on the order */
  weft_collective collective;
  const void *in;
  void *out;
  size_t count;
  weft_type type;
  weft_op op;
  int root;
} weft_call;

/* Makes the call that `call` describes, for programs that choose the collective at run time. */
WEFT_API weft_status weft_coll_call(weft_coll *coll, const weft_call *call, weft_stream stream,
                                    const weft_call_options *options);

/* Makes `count` calls, as weft_coll_call would one after the other, but up to 64 small ones in each launch. That is
 * fastest if the ranks have the same groups, and if no call writes what another reads or writes. The options are for
 * every call. If one is refused, so are those after it. */
WEFT_API weft_status weft_coll_group(weft_coll *coll, const weft_call *calls, int count, weft_stream stream,
                                     const weft_call_options *options);

/* For a binding that refuses a call before weft sees it: takes that call's turn, so that the other ranks hear of it.
 * `call` is the name of the function without its prefix, such as "allreduce", "alltoallv" or "barrier". Returns
 * `refusal`, which must not be WEFT_OK, and keeps the last error. */
WEFT_API weft_status weft_coll_refuse(weft_coll *coll, const char *call, weft_status refusal, weft_stream stream);

/* The name of algorithm `index` among those that this coll has for a collective, or NULL past the last. */
WEFT_API const char *weft_algorithm_name(const weft_coll *coll, weft_collective collective, int index);

/* Sets the algorithm, blocks and threads of `choice` to what the call would run with; its buffers play no part.
 * WEFT_UNSUPPORTED if the algorithm named cannot serve it, WEFT_INVALID if it cannot have that grid. */
WEFT_API weft_status weft_coll_choice(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                                      weft_call_options *choice);

/* What the cost model expects the call to take. WEFT_UNSUPPORTED if its algorithm states no cost. */
WEFT_API weft_status weft_coll_estimate(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                                        double *microseconds);

/* The uneven forms. Each rank's part has a length and a place of its own, both in elements. With NULL `offsets` the
 * parts follow each other. The arrays are read before the call returns. */
typedef struct weft_parts {
  const size_t *counts, *offsets;
} weft_parts;

/* weft_allgather, where rank r gives `out_parts.counts[r]` elements. The counts are the same on every rank. */
WEFT_API weft_status weft_allgatherv(weft_coll *coll, const void *in, void *out, weft_parts out_parts, weft_type type,
                                     weft_stream stream, const weft_call_options *options);

/* weft_reduce_scatter, where rank r gets `in_parts.counts[r]` elements. The counts are the same on every rank. */
WEFT_API weft_status weft_reduce_scatterv(weft_coll *coll, const void *in, weft_parts in_parts, void *out,
                                          weft_type type, weft_op op, weft_stream stream,
                                          const weft_call_options *options);

/* Sends and receives, and weft_alltoallv, which is made of them, are in <weft/messages.h>. */
