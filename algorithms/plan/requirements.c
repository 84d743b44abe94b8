/* What a plan needs on a given comm. Every rank looks at every rank's steps, and so all come to the same answer. */
#include <stdlib.h>

#include "algorithms/plan/loaded.h"

static bool share_domain(const loaded_plan *p, uint32_t a, uint32_t b) {
  return weft_comm_domain(p->comm, (int)a) == weft_comm_domain(p->comm, (int)b);
}

static weft_status require_one_domain(const loaded_plan *p, uint32_t a, uint32_t b) {
  if (share_domain(p, a, b)) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "plan %s needs ranks %u and %u in one domain; compile it for this comm's domains",
                    p->name, a, b);
}

static weft_status inspect_channels(loaded_plan *p) {
  for (const file_channel *c = p->file.channels; c < p->file.channels + p->file.header->channels; c++) {
    if (c->link == LINK_MEMORY || c->transport == WEFT_TRANSPORT_COPY)
      WEFT_TRY(require_one_domain(p, c->ends[0].rank, c->ends[1].rank));
    p->has_proxy |= needs_proxy(p, c);
    p->has_network |= needs_proxy(p, c) && c->transport != WEFT_TRANSPORT_COPY;
    p->proxy_window_on_host |= c->transport == WEFT_TRANSPORT_TCP;
  }
  return WEFT_OK;
}

/* The kernel for packets reads them, or makes them of one plain source. */
static bool is_for_packets_kernel(const plan_file *file, const step_walk *w) {
  bool reads = false, writes = false;
  for (const file_operand *o = w->sources; o < w->channels; o++)
    *(o < w->targets ? &reads : &writes) |= is_packets(file, o);
  return w->step->kind == STEP_EACH ? reads != writes : reads || !w->step->sources || (writes && w->step->sources == 1);
}

static weft_status inspect_step(loaded_plan *p, const step_walk *w) {
  const file_step *s = w->step;
  bool by_proxy = is_by_proxy(p, w);
  for (uint32_t i = 0; i < s->channels && (by_proxy || s->kind >= STEP_SIGNAL); i++)
    p->channels_used[w->channels[i].number] = true;
  for (const file_operand *o = w->sources; o < w->channels; o++) {
    buffer_use *use = &p->buffers[o->buffer];
    if (!by_proxy) WEFT_TRY(require_one_domain(p, w->rank, o->rank));
    use->by_proxy |= by_proxy;
    p->proxy_window_on_host |= by_proxy && is_packets(&p->file, o);
    use->by_switch |= is_switched(w, o);
    bool by_peers = !by_proxy && (o->rank != w->rank || is_switched(w, o));
    use->by_peers |= by_peers;
    use->written_by_peers |= by_peers && o >= w->targets;
    p->arguments.switched |= is_switched(w, o);
    p->has_foreign_terms |=
        s->kind == STEP_MOVE && s->sources > 1 && o->origin != NOBODY && !share_domain(p, w->rank, o->origin);
  }
  p->exceeds_protocol |= p->file.header->by_packets && !is_for_packets_kernel(&p->file, w);
  p->keeps_partial_sums |= s->kind == STEP_MOVE && s->sources > 1 && !(s->flags & COMPLETES);
  p->reduces_in_switch |= (s->flags & FROM_SWITCH) != 0;
  return WEFT_OK;
}

/* The input and the output each get a shadow in the plan's window if others must reach them, or if a call may be placed
 * otherwise than the plan is written for. */
static void choose_staging(loaded_plan *p, const weft_site *site) {
  buffer_use *in = &p->buffers[BUFFER_INPUT], *out = &p->buffers[BUFFER_OUTPUT];
  uint32_t placements = p->file.header->placements;
  plan_arguments *a = &p->arguments;
  if (placements == IN_PLACE) in->by_proxy = out->by_proxy = in->by_proxy || out->by_proxy;
  p->shadowed[BUFFER_OUTPUT] = out->by_peers || out->by_proxy || placements == IN_PLACE;
  p->shadowed[BUFFER_INPUT] = in->by_peers || in->by_proxy || placements == IN_PLACE ||
                              (placements == OUT_OF_PLACE && !p->shadowed[BUFFER_OUTPUT]);
  a->spans_domains = site->topology.domains > 1;
  a->reaches_peers = in->by_peers || out->by_peers;
  a->switches_buffers = in->by_switch || out->by_switch;
  a->staged = in->by_proxy || out->by_proxy || (a->reaches_peers && a->spans_domains);
  a->shakes_hands = a->reaches_peers && !a->staged;
}

weft_status weft_plan_find_requirements(loaded_plan *p, const weft_site *site) {
  const file_header *h = p->file.header;
  if ((int)h->ranks != site->ranks)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "plan %s is for %u ranks, and the comm has %d; compile it for that many",
                      p->name, h->ranks, site->ranks);
  p->buffers = calloc(FIRST_SCRATCH + h->scratches, sizeof *p->buffers);
  p->channels_used = calloc(h->channels + 1, sizeof *p->channels_used);
  p->members = calloc(h->ranks, sizeof *p->members);
  WEFT_ENSURE(p->buffers && p->channels_used && p->members, "load a plan");
  bool as_declared = true;
  for (int r = 0, members = 0; r < site->ranks; r++) {
    as_declared &= (int)p->file.domains[r] == weft_comm_domain(p->comm, r);
    p->members[r] = share_domain(p, r, p->rank) ? members++ : NO_MEMBER;
  }
  WEFT_TRY(inspect_channels(p));
  for (step_walk w = {0}; next_step(&p->file, &w);) WEFT_TRY(inspect_step(p, &w));
  if (p->arguments.switched && !(site->topology.multicast && as_declared))
    return WEFT_ERROR(WEFT_UNSUPPORTED, "plan %s has a switch channel, and the comm %s", p->name,
                      as_declared ? "has no multicast" : "has other domains than it declares");
  p->public.reference = !weft_reduces(p->public.collective) || (h->reference && as_declared);
  choose_staging(p, site);
  return WEFT_OK;
}
