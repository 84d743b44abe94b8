/* A window holds its head, two copies of the scratch with the packets first, and the shadows. Every chunk has a place
 * of its own, as long as the budget allows, whatever the call. */
#include <sys/param.h>

#include "algorithms/plan/loaded.h"

/* What the buffers take in all: so many chunks, and so many pieces. */
typedef struct demand {
  size_t scratch_chunks, shadow_chunks, pieces;
} demand;

/* In place, the smaller of the two is a part of the larger. */
static bool has_own_shadow(const loaded_plan *p, uint32_t buffer) {
  uint32_t larger = p->public.collective == WEFT_ALLGATHER ? BUFFER_OUTPUT : BUFFER_INPUT;
  return p->shadowed[buffer] && (p->file.header->placements != IN_PLACE || buffer == larger);
}

static demand demand_of(const loaded_plan *p) {
  demand d = {0};
  for (uint32_t b = 0; b < FIRST_SCRATCH + p->file.header->scratches; b++) {
    file_scratch s = buffer_of(&p->file, b);
    if (b < FIRST_SCRATCH) d.shadow_chunks += has_own_shadow(p, b) ? s.chunks : 0;
    else if (s.slots) d.pieces += (size_t)2 * s.chunks * s.slots * p->public.instances;
    else d.scratch_chunks += (size_t)(s.packets ? 4 : 2) * s.chunks;
  }
  return d;
}

static size_t place_scratch(loaded_plan *p, int window, bool packets, size_t chunk_bytes, size_t at) {
  for (uint32_t b = FIRST_SCRATCH; b < FIRST_SCRATCH + p->file.header->scratches; b++) {
    file_scratch s = buffer_of(&p->file, b);
    buffer_use *use = &p->buffers[b];
    if (use->by_proxy != (window == PROXY_WINDOW) || s.packets != packets) continue;
    use->offset = at;
    use->chunk_bytes =
        s.slots ? (size_t)s.slots * p->public.instances * p->arguments.piece_bytes : chunk_bytes << packets;
    at += s.chunks * use->chunk_bytes;
  }
  return at;
}

static void place_buffers(loaded_plan *p, int window, size_t chunk_bytes) {
  size_t head = roundup(sizeof(plan_head), 4096);
  size_t plain = place_scratch(p, window, true, chunk_bytes, head);
  size_t flip = place_scratch(p, window, false, chunk_bytes, plain) - head, at = head + 2 * flip;
  p->scratch_offsets[window] = head;
  p->arguments.packets[window].bytes = plain - head;
  p->arguments.packets[window].flip = flip;
  for (uint32_t b = 0; b < FIRST_SCRATCH + p->file.header->scratches; b++) {
    buffer_use *use = &p->buffers[b];
    if (use->by_proxy != (window == PROXY_WINDOW)) continue;
    if (b >= FIRST_SCRATCH) use->flip = flip;
    else use->offset = at, use->chunk_bytes = chunk_bytes;
    if (b < FIRST_SCRATCH && has_own_shadow(p, b)) at += buffer_of(&p->file, b).chunks * chunk_bytes;
  }
  p->window_bytes[window] = at;
}

static size_t in_lines(size_t bytes) { return bytes / WEFT_LINE * WEFT_LINE; }

weft_status weft_plan_lay_out(loaded_plan *p, size_t budget) {
  const file_header *h = p->file.header;
  plan_arguments *a = &p->arguments;
  demand d = demand_of(p);
  size_t chunks = d.scratch_chunks + d.shadow_chunks;
  a->piece_bytes = d.pieces ? MIN(h->piece_bytes, in_lines(budget / (chunks ? 2 : 1) / d.pieces)) : h->piece_bytes;
  size_t largest = MAX(buffer_of(&p->file, BUFFER_INPUT).chunks, buffer_of(&p->file, BUFFER_OUTPUT).chunks);
  size_t needed = roundup(howmany(MIN(MAX(h->max_bytes, 1), budget * largest), largest), WEFT_LINE);
  size_t chunk_bytes = chunks ? MIN(needed, in_lines((budget - d.pieces * a->piece_bytes) / chunks)) : needed;
  if (!chunk_bytes || (h->piece_bytes && !a->piece_bytes))
    return WEFT_ERROR(WEFT_EXHAUSTED, "the chunks of plan %s do not fit %zu bytes; raise WEFT_PLAN_SCRATCH_BYTES",
                      p->name, budget);
  for (int window = DOMAIN_WINDOW; window < WINDOWS; window++) place_buffers(p, window, chunk_bytes);
  if (h->placements == IN_PLACE) {
    bool in_is_larger = has_own_shadow(p, BUFFER_INPUT);
    p->buffers[in_is_larger].offset = p->buffers[!in_is_larger].offset;
  }

  /* The barrier that opens each staged round also frees the scratch, but it gives packets no new flag, and does not
   * reach a proxy's peers. So only some plans can take a long call in one launch. */
  bool has_rounds = a->shakes_hands && !h->by_packets && !p->has_proxy;
  p->round_bytes = h->chunks * chunk_bytes;
  p->capacity = d.scratch_chunks || (d.shadow_chunks && !has_rounds) ? p->round_bytes : SIZE_MAX;
  a->shadow_chunk = chunk_bytes;
  return WEFT_OK;
}
