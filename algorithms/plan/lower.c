/* Turns this rank's steps into the executor's segments. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "algorithms/plan/loaded.h"

typedef struct segment_list {
  segment *segments;
  uint32_t count, room;
  uint32_t open, section; /* the segment being written, and the first of its section */
  uint32_t pipeline;
  bool awaits_descriptors;
} segment_list;

/* The chunk's place in a window, by way of `base`. In place, a rank's smaller buffer is its own part of the larger. */
static char *address_of(const loaded_plan *p, char *base, const file_operand *o) {
  const buffer_use *use = &p->buffers[o->buffer];
  size_t number = o->number;
  if (o->buffer < FIRST_SCRATCH && p->file.header->placements == IN_PLACE &&
      buffer_of(&p->file, o->buffer).chunks < buffer_of(&p->file, !o->buffer).chunks)
    number += (size_t)o->rank * p->file.header->chunks;
  return base + use->offset + number * use->chunk_bytes;
}

static weft_window *window_of(const loaded_plan *p, uint32_t buffer) {
  return p->windows[p->buffers[buffer].by_proxy ? PROXY_WINDOW : DOMAIN_WINDOW];
}

static segment_operand chunk_operand(const loaded_plan *p, const step_walk *w, const file_operand *o) {
  file_scratch buffer = buffer_of(&p->file, o->buffer);
  const weft_window *window = window_of(p, o->buffer);
  int owner = is_by_proxy(p, w) ? p->rank : (int)o->rank;
  char *base = is_switched(w, o) ? weft_window_multicast(window) : weft_window_span(window, owner).base;
  uint32_t scratch_space = buffer.packets ? AT_PACKETS : buffer.slots ? AT_SLOTS : AT_SCRATCH;
  return (segment_operand){.at = address_of(p, base, o),
                           .flip = (uint32_t)p->buffers[o->buffer].flip,
                           .part = o->number / p->file.header->chunks,
                           .column = o->column,
                           .writer = o < w->targets && buffer.packets ? o->writer : 0,
                           .space = o->buffer < FIRST_SCRATCH ? o->buffer : scratch_space,
                           .slots = buffer.slots,
                           .member = is_switched(w, o) ? EVERY_MEMBER : p->members[owner],
                           .origin = o->origin == NOBODY ? NO_MEMBER : p->members[o->origin]};
}

static segment_operand channel_operand(const loaded_plan *p, uint32_t number) {
  return (segment_operand){.at = (char *)&p->channels[p->channel_starts[number]],
                           .writer = peer_by(&p->file.channels[number], p->rank),
                           .space = AT_CHANNEL,
                           .origin = NO_MEMBER};
}

/* Returns `flag` if the list is of packets, and then finds the plain operand among them. */
static int form_of(const segment_operand *list, int count, int flag, uint8_t *own) {
  int packets = 0;
  for (int i = 0; i < count; i++) packets += list[i].space == AT_PACKETS;
  for (int i = 0; i < count && packets; i++)
    if (list[i].space != AT_PACKETS) *own = i;
  return packets ? flag : 0;
}

/* Inserts a pair that is not moved, as a copy of the one before it. */
static void skip_pair(segment_step *s, segment_operand *list, int at) {
  int pairs = s->sources;
  memmove(list + pairs + at, list + pairs + at - 1, (pairs - at + 1) * sizeof *list);
  memmove(list + at, list + at - 1, (2 * pairs - at + 2) * sizeof *list);
  list[at].writer++;
  s->sources = s->targets = pairs + 1;
  s->own_target = at;
}

/* Pairs from every rank but one get a pair for that one too, which is skipped. All are then polled in one pass. */
static void close_gap(segment_step *s, segment_operand *list) {
  int gap = 1, pairs = s->sources;
  while (gap < pairs && list[gap].writer == list[gap - 1].writer + 1) gap++;
  if (gap == pairs || list[gap].writer != list[gap - 1].writer + 2) return;
  for (int i = gap + 1; i < pairs; i++)
    if (list[i].writer != list[i - 1].writer + 1) return;
  skip_pair(s, list, gap);
}

/* The executor has loops of their own for four pairs and for eight, and for targets whose plain one comes first. */
static void suit_loops(segment_step *s, segment_operand *list) {
  if (s->kind == STEP_EACH && s->own_target == NO_OPERAND && (s->sources == 3 || s->sources == 7))
    skip_pair(s, list, s->sources);
  if (s->kind != STEP_MOVE || s->own_target == NO_OPERAND) return;
  segment_operand *targets = list + s->sources, own = targets[s->own_target];
  targets[s->own_target] = targets[0];
  targets[s->own_target = 0] = own;
}

/* The data path takes source i to be written by the first one's writer + i. */
static void name_writers(segment_step *s, segment_operand *sources) {
  if (s->kind == STEP_EACH) close_gap(s, sources);
  if (s->own_source == 0) sources[0].writer = sources[1].writer - (sources[1].writer > 0);
  for (int i = 1; i < s->sources; i++)
    if (i != s->own_source && sources[i].writer != sources[0].writer + i) s->flags |= SCATTERED;
}

static bool relies_on_remote_peer(const loaded_plan *p, const step_walk *w) {
  bool relies = false;
  for (uint32_t i = 0; i < w->step->channels && w->step->kind != STEP_SIGNAL && w->step->kind != STEP_PUT; i++)
    relies |= p->members[peer_by(&p->file.channels[w->channels[i].number], w->rank)] == NO_MEMBER;
  for (const file_operand *o = w->sources; o < w->targets; o++)
    relies |= is_packets(&p->file, o) && p->members[o->writer] == NO_MEMBER;
  return relies;
}

/* Returns the number of its operands. A port's steps that need no proxy become a move, or only a barrier. */
static int translate(const loaded_plan *p, const step_walk *w, segment_step *s, segment_operand *list) {
  const file_step *f = w->step;
  bool by_channel = f->kind >= STEP_SIGNAL || is_by_proxy(p, w);
  *s = (segment_step){.kind = by_channel || f->kind == STEP_EACH ? f->kind : STEP_MOVE,
                      .flags = f->flags | (f->kind >= STEP_PUT && f->kind != STEP_WAIT ? BARRIER : 0),
                      .sources = f->sources,
                      .targets = f->targets,
                      .own_source = NO_OPERAND,
                      .own_target = NO_OPERAND,
                      .channels = by_channel ? f->channels : 0,
                      .least_column = UINT16_MAX};
  segment_operand *next = list;
  for (const file_operand *o = w->sources; o < w->channels; o++) {
    *next++ = chunk_operand(p, w, o);
    s->least_column = MIN(s->least_column, o->column);
    s->most_column = MAX(s->most_column, o->column);
  }
  for (int i = 0; i < s->channels; i++) *next++ = channel_operand(p, w->channels[i].number);
  s->flags |= form_of(list, s->sources, FROM_PACKETS, &s->own_source) |
              form_of(list + s->sources, s->targets, TO_PACKETS, &s->own_target);
  if (s->flags & FROM_PACKETS) name_writers(s, list);
  suit_loops(s, list);
  return s->sources + s->targets + s->channels;
}

static weft_status add_segment(segment_list *b) {
  if (b->count == b->room) {
    segment *more = realloc(b->segments, (b->room *= 2) * sizeof *more);
    WEFT_ENSURE(more, "load a plan");
    b->segments = more;
  }
  memset(&b->segments[b->count], 0, sizeof *b->segments);
  b->open = b->segments[b->open].next = b->count++;
  return WEFT_OK;
}

static weft_status write_step(const loaded_plan *p, segment_list *b, const step_walk *w) {
  segment_step s;
  segment_operand list[SEGMENT_OPERANDS] = {0};
  int count = translate(p, w, &s, list);
  if (!b->awaits_descriptors && relies_on_remote_peer(p, w))
    s.flags |= AWAITS_DESCRIPTORS | BARRIER, b->awaits_descriptors = true;

  segment *open = &b->segments[b->open];
  bool same_section = open->steps && b->pipeline == w->step->pipeline;
  if (open->steps && (!same_section || open->steps == SEGMENT_STEPS || open->operands + count > SEGMENT_OPERANDS)) {
    if (same_section) open->again = 0;
    WEFT_TRY(add_segment(b));
    open = &b->segments[b->open];
  }
  if (!same_section) b->section = b->open, b->pipeline = w->step->pipeline;
  open->pipelined = b->pipeline != 0;
  open->alone = b->section == b->open;
  open->again = b->pipeline ? 1 + b->section : 0;
  /* What one thread has waited for, the others learn at the next barrier. A segment starts with one anyway. */
  int before = open->steps ? open->step[open->steps - 1].kind : STEP_MOVE;
  if (before == STEP_WAIT || before == STEP_FLUSH) s.flags |= BARRIER;
  s.first = open->operands;
  open->step[open->steps++] = s;
  memcpy(open->operand + s.first, list, count * sizeof *list);
  open->operands += count;
  return WEFT_OK;
}

static weft_status write_segments(loaded_plan *p, segment_list *b, weft_stream stream) {
  uint32_t block = NOBODY, most_operands = 0;
  for (step_walk w = {0}; next_step(&p->file, &w);) {
    if ((int)w.rank != p->rank) continue;
    if (w.block != block) b->open = block = w.block, b->awaits_descriptors = false;
    WEFT_TRY(write_step(p, b, &w));
    most_operands = MAX(most_operands, b->segments[b->open].operands);
  }
  size_t bytes = roundup(offsetof(segment, operand) + most_operands * sizeof(segment_operand), _Alignof(segment));
  for (uint32_t i = 0; i < b->count; i++) memmove((char *)b->segments + i * bytes, &b->segments[i], bytes);
  p->arguments.segment_bytes = (uint32_t)bytes;
  return weft_plan_upload(p->comm, b->segments, b->count * bytes, stream, (void **)&p->arguments.segments);
}

static weft_status write_addresses(loaded_plan *p) {
  const file_header *h = p->file.header;
  plan_arguments *a = &p->arguments;
  for (uint32_t b = 0; b < FIRST_SCRATCH + h->scratches; b++)
    if (p->buffers[b].by_switch && !weft_window_multicast(window_of(p, b)))
      return WEFT_ERROR(WEFT_UNSUPPORTED, "plan %s has a switch channel, but its window has no multicast address",
                        p->name);
  for (uint32_t b = 0; b < FIRST_SCRATCH; b++) {
    file_operand first = {b, p->rank};
    a->parts[b] = buffer_of(&p->file, b).chunks / h->chunks;
    if (p->shadowed[b]) a->shadows[b] = address_of(p, weft_window_local(window_of(p, b)), &first);
  }
  for (int w = DOMAIN_WINDOW; w < WINDOWS; w++)
    if (p->windows[w]) a->packets[w].at = (char *)weft_window_local(p->windows[w]) + p->scratch_offsets[w];
  a->head = weft_window_local(p->windows[DOMAIN_WINDOW]);
  a->blocks = h->blocks;
  a->chunks = h->chunks;
  return WEFT_OK;
}

weft_status weft_plan_lower(loaded_plan *p, weft_stream stream) {
  WEFT_TRY(write_addresses(p));
  uint32_t blocks = p->file.header->blocks;
  segment_list b = {calloc(blocks, sizeof(segment)), blocks, blocks};
  WEFT_ENSURE(b.segments, "load a plan");
  weft_status status = write_segments(p, &b, stream);
  free(b.segments);
  return status;
}
