/* What the host tells the kernels of a mixture of experts.
 *
 * A rank's tokens live in an area of scratch in every domain: at home in its own window, and elsewhere in that of its
 * relay. A dispatch fills the areas, and the domain's ranks read the tokens that they need. In a
 * combine they write to the areas, which are then summed. Only a rank and its relays talk across the network.
 *
 * Token t travels in block lane t % block_lanes, which one block of each rank serves, like a channel of NCCL. Each has
 * a slot queue for dispatches and one for combines, and one more queue announces routes. A queue has two slots, which
 * its sequence numbers use alternately. */
#pragma once

#include <weft/handles.h>
#include <weft/moe.h>

enum {
  MOE_SLOTS = 2,
  MOE_LINE = 128,         /* cells start on one, and those of a combine have one ahead of their row */
  MOE_ROUND_TOKENS = 64,  /* the most of one rank in a slot */
  MOE_ROUND_ROWS = 4096,  /* the same of all ranks */
  MOE_MOST_COUNTS = 8192, /* in a handle */
  MOE_MOST_THREADS = 512, /* more would spill registers, and be slower */
  MOE_MOST_WARPS = 16,
  MOE_SCALING_LANES = 4, /* of a warp, which quantise a block of values together */
  MOE_NO_EXPERT = 0xffff,
  MOE_ROUTE_BITS = 4, /* a target is a row, and below it the number of the route that leads there */
  MOE_OUTPUTS = 5,
  MOE_QUEUE_WORDS = 2 * MOE_SLOTS + 1, /* of flags, for each rank */
};

/* What a launch does. */
enum { MOE_ANNOUNCE = 1, MOE_SEND = 2, MOE_ASSIGN_ROWS = 4, MOE_RECEIVE = 8 };

/* The first detail of a WEFT_FAULT_LIBRARY, and then the others. */
typedef enum moe_fault {
  MOE_BAD_ROUTE,       /* token, route, experts */
  MOE_REPEATED_ROUTE,  /* token, route */
  MOE_CHANGED_ROUTE,   /* token, route */
  MOE_TOO_MANY_TOKENS, /* the peer's, and the most */
  MOE_TOO_MANY_ROWS,   /* rows, and the room */
  MOE_BAD_HANDLE,
  MOE_OTHER_CALL,  /* this rank's call tag, and the peer's */
  MOE_OTHER_BATCH, /* the call tag, the number of this rank's batch, and that of the peer's */
} moe_fault;

/* A call tag goes with every slot, and says which call it is of. */
typedef enum moe_call_kind {
  MOE_ROUTING,
  MOE_COMBINE,
  MOE_BF16_DISPATCH,
  MOE_E4M3_DISPATCH,
  MOE_DIRECT_BF16_DISPATCH,
  MOE_DIRECT_E4M3_DISPATCH,
  MOE_POWER_OF_TWO_DISPATCH, /* whose receivers may keep only the exponent of a scale */
  MOE_REFUSAL,
} moe_call_kind;

/* The collective calls. A routing is the first step of a dispatch, and counts as one. */
typedef enum moe_call { MOE_DISPATCH_CALL, MOE_COMBINE_CALL, MOE_CALLS } moe_call;

enum { MOE_TAG_SIZE_SHIFT = 3, MOE_TAG_REST_SHIFT = 17 };

/* `size` is the experts of a routing, or else H / 8. `rest` is 2 K + by_expert, or else whether the call is given a
 * handle that has been filled before. */
WEFT_ANYWHERE uint32_t moe_call_tag(moe_call_kind kind, uint32_t size, uint32_t rest) {
  return (uint32_t)kind | size << MOE_TAG_SIZE_SHIFT | rest << MOE_TAG_REST_SHIFT;
}

WEFT_ANYWHERE uint32_t moe_refusal_tag(moe_call call) { return moe_call_tag(MOE_REFUSAL, call, 0); }

WEFT_ANYWHERE size_t moe_round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

typedef struct __attribute__((aligned(16))) moe_routes {
  uint16_t experts[WEFT_MOE_MAX_ROUTES];
} moe_routes;

/* What follows a token's scales in a dispatch by rank. */
typedef struct moe_trailer {
  moe_routes routes;
  float weights[WEFT_MOE_MAX_ROUTES];
} moe_trailer;

/* A rank, as this domain knows it. */
typedef struct moe_source {
  char *area;
  int domain;
  int host; /* the rank whose window has the area */
} moe_source;

/* The way to one of this rank's relays, which come first and in the order of their domains, or to one of its relayed
 * ranks. */
typedef struct moe_link {
  int peer;
  int relayed; /* the number of the area at the relay; a rank's own is 0 */
} moe_link;

typedef struct moe_sequences {
  uint64_t sent, received;
} moe_sequences;

typedef enum moe_flow { DISPATCHES, COMBINES, ANNOUNCEMENTS } moe_flow;

/* Calls send in those flows, and across domains a dispatch sends again as it receives: it relays. */
enum { MOE_RELAYING = ANNOUNCEMENTS + 1, MOE_SEND_KINDS };

/* In device memory, for this rank alone. */
typedef struct moe_state {
  uint64_t epoch, cleaner, grid;
  uint8_t sends[MOE_SEND_KINDS]; /* how many calls have begun that send in each way; these wrap */
  uint64_t counted_blocks, histogram[WEFT_MOE_MAX_EXPERTS + 2 * WEFT_MOE_MAX_RANKS]; /* zero between layouts */
  moe_sequences sequences[2 * WEFT_MOE_MAX_BLOCKS + 1];                              /* by slot queue */
} moe_state;

/* What never changes. Both windows start with the slot queues' flags, and then have an area for each relayed rank. */
typedef struct moe_constants {
  uint64_t id; /* drawn at random, so that no other moe's handles have it */
  weft_watch *watch;
  moe_state *state;
  weft_journal journal;
  const moe_source *sources;
  const moe_link *links;
  const weft_channel *channels; /* by slot queue and link */
  const weft_span *spans;       /* weft_comm_windows */
  char *window, *network;
  size_t flag_bytes, area_bytes;
  size_t announcement_bytes, dispatch_bytes, combine_bytes; /* of a slot */
  size_t exposure_bytes; /* follow a dispatch's slot, for the words by which ranks expose rows to it */
  int rank, ranks, domain, domains, block_lanes;
  int relayed_ranks; /* with the rank itself */
  int members, member_ranks[WEFT_MAX_DOMAIN];
  char *member_windows[WEFT_MAX_DOMAIN];
} moe_constants;

typedef struct moe_handle_head {
  uint64_t moe;    /* its id */
  uint64_t number; /* of the batch, which is that of its announcement */
  uint32_t call_tag, max_tokens;
  uint32_t rows; /* by rank */
} moe_handle_head;

/* A batch, and the parts of its handle. */
typedef struct moe_batch {
  moe_handle_head *head;
  uint32_t *tokens;   /* by source */
  uint32_t *counts;   /* by source and part: its tokens for each local expert, and then for any */
  moe_routes *routes; /* by relayed rank and token */
  uint32_t *targets;  /* `width` for each source and token; all ones ends a shorter list */
  uint32_t call_tag, own_tokens, max_tokens, route_count, experts, local_experts, width, alignment;
  uint32_t parts; /* of a source's tokens, which blocks count side by side */
  bool by_expert;
} moe_batch;

typedef struct moe_dispatch {
  const int64_t *routes;
  int32_t *counts, *totals;
  const float *scales, *weights;
  char *out_scales;
  int64_t *out_routes;
  float *out_weights;
  weft_moe_format format;
  uint32_t scale_count, scales_at, trailer_at; /* the last two are offsets in a cell */
} moe_dispatch;

/* Who comes to the rows on the experts' side where they lie, so that they need no cell: to write those of a dispatch,
 * or to read those of a combine. */
typedef enum moe_zero_copy { MOE_ZERO_COPY_NONE, MOE_ZERO_COPY_SELF, MOE_ZERO_COPY_ALL } moe_zero_copy;

typedef struct moe_combine {
  const char *biases[2];
  const int64_t *routes;
  const float *weights, *in_weights;
  float *out_weights;
} moe_combine;

typedef struct moe_layout {
  const int64_t *routes;
  int32_t *by_rank, *by_domain, *by_expert;
  bool *in_rank;
} moe_layout;

typedef struct moe_output {
  void *data;
  size_t bytes;
} moe_output;

typedef struct moe_task {
  moe_constants constants;
  moe_batch batch;
  uint32_t steps, call_tag;
  bool routed_here; /* by this call, which therefore does not know the batch's number when it sends */
  uint32_t row_bytes, cell_bytes, round_tokens;
  size_t rows;
  const char *in;
  char *out;
  moe_zero_copy zero_copy;
  bool exposes_output;
  uint64_t exposed_at;             /* to all: the id of the rows' window, and above it their offset */
  moe_output outputs[MOE_OUTPUTS]; /* what a failure poisons */
  union {
    moe_dispatch dispatch;
    moe_combine combine;
    moe_layout layout;
  };
} moe_task;

/* A launch's two words in the journal. A kernel adds the state's `sends` to the first, above the steps. */
enum { MOE_SENDS_SHIFT = 36, MOE_SENDS_BITS = 7 };
WEFT_ANYWHERE uint64_t moe_call_word(const moe_task *a) { return (uint64_t)a->steps << 32 | a->call_tag; }
WEFT_ANYWHERE uint64_t moe_batch_word(const moe_task *a) {
  return (uint64_t)a->batch.own_tokens << 32 | a->batch.call_tag;
}

WEFT_API const weft_kernel weft_moe_layout_kernel, weft_moe_dispatch_kernel, weft_moe_combine_kernel,
    weft_moe_refusal_kernel, weft_moe_stop_kernel;
