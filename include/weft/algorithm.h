/* Algorithms and selectors of your own. An algorithm is an entry of a coll's table, as the built-in ones are, and its
 * kernel is written with <weft/collectives/turn.h>. Every function here must answer alike on all ranks. */
#pragma once

#include <weft/coll.h>
#include <weft/task.h>

enum { WEFT_MAX_ARGUMENT_BYTES = 4096 }; /* of an algorithm's kernel: its task and its extra arguments */

/* What all ranks of a coll know alike about where it runs. */
typedef struct weft_site {
  int ranks;
  weft_topology topology; /* where domains differ: the largest, the most crowded, the worst link */
  int min_domain_ranks;
  char architecture[32]; /* rank 0's, such as "sm_90", "gfx942" or "cpu" */
  int warp_size, block_threads;
  int places; /* on a rank's device, so that all ranks' kernels run at once; a block takes one or more */
  int max_blocks;
  size_t packet_area_bytes, staging_bytes;
  size_t network_bytes; /* for the slots between domains */
  bool any_order;
  bool plans_named;    /* some rank has WEFT_PLANS, so that weft_plan_load_setting need not ask */
  int resident_blocks; /* the most of a default grid, which leave room for other kernels while they wait */
} weft_site;

/* What they know alike about a call. */
typedef struct weft_query {
  const weft_site *site;
  weft_collective collective;
  size_t bytes; /* of `count` elements */
  weft_reduction how;
  bool uneven;    /* then `bytes` are the longest part's */
  bool row_wise;  /* the allreduce is part of a call with an epilogue */
  weft_type wire; /* what a domain's partial results cross the network as; twice for an average of 64-bit integers */
  weft_memory_kind memory; /* as the call's options say */
  bool captured;           /* in a graph. Ranks may differ in this, unless a choice depends on it */
} weft_query;

typedef struct weft_algorithm weft_algorithm;

/* Only the fields up to `kernel` are required. By default a launch is shaped and divided as for one_shot, so that it
 * fits one row of inboxes. */
struct weft_algorithm {
  size_t size;      /* sizeof(weft_algorithm) */
  const char *name; /* up to 31 letters, digits and underscores */
  weft_collective collective;
  const weft_kernel *kernel; /* its argument is a weft_task, followed by `extra_bytes` of weft_call_options.extra */
  size_t extra_bytes;
  const weft_kernel *common_kernel;  /* a smaller one, for what weft_is_common tells, unweighted */
  const weft_kernel *uneven_kernel;  /* one for the uneven form, which takes a weft_uneven_task */
  int max_threads;                   /* that the kernels are compiled for; default 1024 */
  int max_blocks;                    /* default: as many as are sure to be resident at once */
  bool spans_domains;                /* otherwise it serves only a coll of one domain */
  bool reads_inputs, writes_outputs; /* of peers, in place, so that descriptors must say where those lie */
  void *context;

  /* Why it cannot serve the call, or NULL if it can. */
  const char *(*obstacle)(const weft_algorithm *self, const weft_query *query);
  /* The most bytes of each part that one launch can take with the site's scratch, a multiple of WEFT_LINE.
   * No launch takes more than 16 GiB. */
  size_t (*capacity)(const weft_algorithm *self, const weft_query *query);
  /* Microseconds for one launch, to compete with the other rows. Without it, it runs only when named. */
  double (*cost)(const weft_algorithm *self, const weft_query *query);
  /* Fills in the blocks and threads that are still 0. */
  void (*shape)(const weft_algorithm *self, const weft_query *query, weft_shape *shape);
  /* Sets what the task leaves to the algorithm, for each launch. */
  void (*divide)(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task);

  /* The extra arguments of every call, which then need bring none. They must last as long as the coll. */
  const void *extra;
  /* Frees the context when the coll is destroyed, after its eager calls. Not called if registration fails. */
  void (*release)(void *context);
};

/* Collective. Copies the row and its name, and loads its kernels. A coll holds up to 64 of these. */
WEFT_API weft_status weft_algorithm_register(weft_coll *coll, const weft_algorithm *algorithm);

/* The coll's row of that name, in any letter case, with its defaults filled in; or NULL. */
WEFT_API const weft_algorithm *weft_algorithm_find(const weft_coll *coll, weft_collective collective, const char *name);

/* The most blocks of `threads` that a launch of the algorithm may have. */
WEFT_API int weft_algorithm_block_limit(const weft_algorithm *algorithm, const weft_site *site, int threads);

/* May set the algorithm of `choice`, and with it the blocks and threads, or leave them to the tuning table and the
 * model. It is asked on each call for which neither the options nor WEFT_ALGORITHM name an algorithm. */
typedef void weft_selector_fn(void *context, const weft_query *query, weft_call_options *choice);

/* Local, but every rank must do it before the same call. NULL removes the selector. */
WEFT_API void weft_coll_select(weft_coll *coll, weft_selector_fn *selector, void *context);

/* What all ranks have agreed on about the coll: its topology, limits and sizes. It lasts as long as the coll. */
WEFT_API const weft_site *weft_coll_site(const weft_coll *coll);
