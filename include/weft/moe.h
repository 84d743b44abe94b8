/* Mixture of experts. A moe is the buffer for expert parallelism: dispatch takes tokens to the ranks that have their
 * experts, and combine sums what comes back.
 *
 * There are R ranks, and rank r has the L experts from r * L on. This rank has T tokens of H values, and each token has
 * K routes: experts that differ, or -1 for none. Arrays are in device memory, and those of bf16 start on a multiple of
 * 16 bytes. Calls are queued on `stream`, may be captured, and are made by one thread at a time. Those that are
 * collective are made in the same order on every rank.
 *
 * A collective call that is refused moves nothing, but still takes its turn on its stream, and like any whole call ends
 * the earlier ones of its kind that have only sent. If every rank has had the same call refused, the comm stays
 * healthy. Otherwise it fails with WEFT_MISMATCH. For this, weft_moe_route counts as a dispatch. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>

typedef struct weft_moe weft_moe;

enum {
  WEFT_MOE_MAX_ROUTES = 16,
  WEFT_MOE_MAX_EXPERTS = 2048,
  WEFT_MOE_MAX_LOCAL_EXPERTS = 1024,
  WEFT_MOE_MAX_HIDDEN = 65536,
  WEFT_MOE_MAX_RANKS = 512,
  WEFT_MOE_MAX_BLOCKS = 128,
  WEFT_MOE_SCALED_VALUES = 128, /* share a scale; the last block of a row may be shorter */
};

/* The same on every rank. Zero means the default. */
typedef struct weft_moe_options {
  size_t size;          /* sizeof(weft_moe_options) */
  size_t scratch_bytes; /* for tokens on their way; default 64 MiB */
  int max_blocks;       /* default 32; at most half of the device's SMs, which ranks that share it divide */
  int max_tokens;       /* the most that any batch's max_tokens may be; default WEFT_MOE_MAX_TOKENS, or 32,768 */

  /* Another moe of the comm. The calls of both then run in the order issued, whatever their streams, so the two need
   * not fit the device together. They are made by one thread at a time, and either moe may be destroyed first. */
  weft_moe *in_turn_with;
} weft_moe_options;

/* Collective. `options` may be NULL. */
WEFT_API weft_status weft_moe_create(weft_comm *comm, const weft_moe_options *options, weft_moe **moe);

/* Local. Waits for this rank's eager calls; its graphs must have ended. */
WEFT_API void weft_moe_destroy(weft_moe *moe);

/* Waits for this rank's eager calls, and returns the comm's status. */
WEFT_API weft_status weft_moe_synchronize(weft_moe *moe);

/* What a moe has taken on this rank. */
typedef struct weft_moe_footprint {
  size_t domain_bytes, network_bytes; /* of its two windows */
  int blocks, threads;
} weft_moe_footprint;

/* The memory that the moe has taken on this rank, and the largest grid that it launches. */
WEFT_API weft_moe_footprint weft_moe_footprint_of(const weft_moe *moe);

/* The scratch_bytes with which `tokens` tokens a rank move in one round, on any number of ranks and experts. */
WEFT_API size_t weft_moe_scratch_hint(int tokens, int hidden, int routes);

/* A batch of tokens, from their routing to their last combine. */
typedef struct weft_moe_batch {
  size_t size;    /* sizeof(weft_moe_batch) */
  void *handle;   /* weft_moe_handle_bytes, on a multiple of 16. Routing fills it, for this moe's later calls to read */
  int tokens;     /* T, which may differ between ranks */
  int max_tokens; /* M, the most that any rank has; default the moe's */
  int routes;     /* K */
  int experts;    /* R * L */
  int alignment;  /* the experts' counts are rounded up to a multiple of this */
  /* A rank gets a row for each token that names any of its experts, by source rank and then by token. With
   * `by_expert` it gets [L][R * M] rows instead, where each expert's tokens are at the front in that same order. */
  bool by_expert;
} weft_moe_batch;

/* The device memory that the batch's handle needs. `batch->handle` may still be NULL. */
WEFT_API weft_status weft_moe_handle_bytes(const weft_moe *moe, const weft_moe_batch *batch, size_t *bytes);

/* Where this rank's tokens go. Any of these may be NULL. */
typedef struct weft_moe_layout {
  size_t size;                              /* sizeof(weft_moe_layout) */
  int32_t *by_rank, *by_domain, *by_expert; /* how many go to each */
  bool *in_rank;                            /* [T][R] */
} weft_moe_layout;

/* Local, and needs no handle. No other call needs it. `routes` is [T][K]. */
WEFT_API weft_status weft_moe_lay_out(weft_moe *moe, const weft_moe_batch *batch, const int64_t *routes,
                                      const weft_moe_layout *layout, weft_stream stream);

/* Collective. Fills the batch's handle. `counts`, unless NULL, gets L + 1 numbers: the tokens of each of this rank's
 * experts, and then those that come to the rank at all. */
WEFT_API weft_status weft_moe_route(weft_moe *moe, const weft_moe_batch *batch, const int64_t *routes, int32_t *counts,
                                    weft_stream stream);

typedef enum weft_moe_format {
  WEFT_MOE_BF16,
  WEFT_MOE_E4M3,                  /* with an f32 scale for each block of values */
  WEFT_MOE_QUANTIZE,              /* bf16 in and e4m3 out, with the scale max(largest magnitude, 1e-4) / 448 */
  WEFT_MOE_QUANTIZE_POWER_OF_TWO, /* the scale is rounded up to one */
  WEFT_MOE_QUANTIZE_E8M0,         /* and is then stored as one byte, four of a row to a 32-bit word */
} weft_moe_format;

/* Names a call that has only sent. Two dispatches and two combines may be in that state at once. */
typedef uint64_t weft_moe_ticket;

typedef struct weft_moe_dispatch_args {
  size_t size; /* sizeof(weft_moe_dispatch_args) */
  int hidden;  /* H, a multiple of 8 */
  weft_moe_format format;
  const void *input;    /* [T][H] */
  const float *scales;  /* [T][S] for WEFT_MOE_E4M3, where S is H / 128, rounded up */
  const float *weights; /* [T][K], or NULL for zeros; by rank only */
  void *output;         /* [rows][H] */
  void *out_scales;     /* [rows][S]; by expert [L][S][R * M] */
  int64_t *out_routes;  /* [rows][K] or NULL; by rank only. From 0 to L - 1, and -1 elsewhere and in unused rows */
  float *out_weights;   /* the same, and 0 where the route is -1 */
  size_t rows;          /* by rank, how many the outputs have room for; it is an error if more come */
  int blocks;           /* a smaller budget than the moe's */
  bool direct;          /* alike on all ranks: `output` lies in a revocable window, and in one domain peers write it */
  bool route;           /* does weft_moe_route first, in the same kernel, with the next two */
  const int64_t *routes;
  int32_t *counts;
  int32_t *totals;         /* [L] or NULL; with `route`, the experts' counts are added to it */
  weft_moe_ticket *ticket; /* unless NULL, the call only sends, and its outputs wait for weft_moe_receive */
} weft_moe_dispatch_args;

/* Collective. */
WEFT_API weft_status weft_moe_dispatch(weft_moe *moe, const weft_moe_batch *batch, const weft_moe_dispatch_args *args,
                                       weft_stream stream);

typedef struct weft_moe_combine_args {
  size_t size; /* sizeof(weft_moe_combine_args) */
  int hidden;
  const void *input;       /* bf16, laid out as the dispatch's `output`. If it lies in a window, peers read it there */
  size_t rows;             /* by rank, how many it has */
  void *output;            /* bf16 [T][H] */
  const void *biases[2];   /* bf16 [T][H] or NULL; added last */
  const float *weights;    /* [T][K], or NULL for ones; by expert only */
  const int64_t *routes;   /* NULL; or the batch's, with -1 for any that are to be left out; by expert only */
  const float *in_weights; /* [rows][K], or NULL for zeros; by rank only */
  float *out_weights;      /* [T][K] or NULL: their sums */
  int blocks;
  bool input_stays; /* `input` stays as it is until weft_moe_receive; otherwise a call that only sends copies it */
  weft_moe_ticket *ticket;
} weft_moe_combine_args;

/* Collective. Sums each token's rows in f32; a token with none gets zeros. */
WEFT_API weft_status weft_moe_combine(weft_moe *moe, const weft_moe_batch *batch, const weft_moe_combine_args *args,
                                      weft_stream stream);

/* Collective. Ends the ticket's call. Dispatches end in the order of their sends, and so do combines: a call that is
 * to end before an earlier one ends that first. A ticket that this moe has not given is refused, and all calls that
 * have only sent then end, so that no peer is left waiting. */
WEFT_API weft_status weft_moe_receive(weft_moe *moe, weft_moe_ticket ticket, weft_stream stream);

/* For a binding that refuses a call before weft sees it: takes that call's turn, so that the other ranks hear of it.
 * `call` is "dispatch" or "combine". Returns `refusal`, which must not be WEFT_OK, and keeps the last error. */
WEFT_API weft_status weft_moe_refuse(weft_moe *moe, const char *call, weft_status refusal, weft_stream stream);
