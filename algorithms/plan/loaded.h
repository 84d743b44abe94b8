/* A plan on one coll, and what the loader's files ask of each other. */
#pragma once

#include <weft/algorithm.h>
#include <weft/plan.h>
#include <weft/support.h>
#include <weft/window.h>

#include "algorithms/plan/kernels/executor.h"

/* Buffers that a proxy moves lie in a window of their own, which may have to be in host memory. */
enum { DOMAIN_WINDOW, PROXY_WINDOW, WINDOWS };

typedef struct buffer_use {
  bool by_peers, by_switch, by_proxy, written_by_peers;
  size_t offset, chunk_bytes, flip; /* in its window, on every rank */
} buffer_use;

/* All but the last group is alike on every rank. */
typedef struct loaded_plan {
  weft_plan public;
  plan_file file;
  weft_comm *comm;
  char name[PLAN_NAME_BYTES];

  buffer_use *buffers; /* the input's and the output's are those of their shadows */
  bool *channels_used;
  bool shadowed[2];
  bool has_proxy, has_network, reduces_in_switch, has_foreign_terms;
  bool keeps_partial_sums;   /* in its buffers, and so in the call's type */
  bool proxy_window_on_host; /* in device memory, the proxy would need the GPU runtime for some step */
  bool exceeds_protocol;     /* some step is beyond the small kernel of its protocol */
  size_t window_bytes[WINDOWS], scratch_offsets[WINDOWS], capacity;
  size_t round_bytes; /* the most of each part that the shadows hold */

  int rank;
  int *members; /* each rank's number in this rank's domain, or NO_MEMBER */
  weft_window *windows[WINDOWS];
  weft_window *descriptor_window; /* of the descriptors, which are packets, and so lie in host memory */
  weft_channel
      *channels; /* on the device: each that this rank uses, for every instance; then the descriptor channels */
  uint32_t *channel_starts; /* where each of the file's is among those */
  plan_arguments arguments;
} loaded_plan;

/* Within a domain a port channel loads and stores, unless it names a transport. */
static inline bool needs_proxy(const loaded_plan *p, const file_channel *c) {
  return c->link == LINK_PORT &&
         (c->transport != WEFT_TRANSPORT_AUTO ||
          weft_comm_domain(p->comm, (int)c->ends[0].rank) != weft_comm_domain(p->comm, (int)c->ends[1].rank));
}

static inline bool is_by_proxy(const loaded_plan *p, const step_walk *w) {
  return w->step->kind >= STEP_PUT && w->step->kind <= STEP_FLUSH &&
         needs_proxy(p, &p->file.channels[w->channels->number]);
}

/* requirements.c: what the plan needs on this comm, and whether it suits it. */
weft_status weft_plan_find_requirements(loaded_plan *p, const weft_site *site);

/* layout.c: where its buffers lie, in up to `budget` bytes. */
weft_status weft_plan_lay_out(loaded_plan *p, size_t budget);

/* connect.c: its channels. Collective. */
weft_status weft_plan_connect(loaded_plan *p, weft_stream stream);

/* lower.c: this rank's steps, on the device. */
weft_status weft_plan_lower(loaded_plan *p, weft_stream stream);

/* algorithm.c */

/* Says how many of the executor's largest blocks this rank's share of its device holds at once. */
weft_status weft_plan_load_kernels(const weft_site *site, int *resident_blocks);
weft_status weft_plan_choose_instances(loaded_plan *p, const weft_site *site, int resident_blocks);
weft_algorithm weft_plan_algorithm(loaded_plan *p, bool only_when_named);

/* loaded.c */
void weft_plan_release(void *plan);

/* Copies to memory of the device, which the caller frees even after an error. */
weft_status weft_plan_upload(weft_comm *comm, const void *data, size_t bytes, weft_stream stream, void **device);
