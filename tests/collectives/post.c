#include "tests/collectives/post.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

post *open_post(rank *r, size_t scratch_bytes, int max_blocks) {
  post *p = calloc(1, sizeof *p);
  p->r = r;
  p->wanted = malloc(ARENA);
  OK(weft_coll_create(r->comm, &(weft_coll_options){sizeof(weft_coll_options), scratch_bytes, max_blocks}, &p->coll));
  OK(weft_alloc(ARENA, (void **)&p->arena));
  meet(r);
  return p;
}

void close_post(post *p) {
  OK(weft_stream_synchronize(p->r->stream));
  meet(p->r);
  weft_coll_destroy(p->coll);
  OK(weft_free(p->arena));
  free(p->wanted);
  free(p);
}

void start_afresh(post *p) { p->used = p->count = 0; }

static char *wanted_in(const post *p, const weft_message *m) { return p->wanted + ((char *)m->buffer - p->arena); }

void add(post *p, weft_direction direction, int peer, size_t bytes, uint64_t seed, size_t skew) {
  size_t start = p->used + GAP + skew, end = roundup(start + bytes + GAP, 16);
  EXPECT(end <= ARENA && p->count < MOST_LETTERS);
  memset(p->wanted + p->used, GUARD, end - p->used);
  for (size_t at = 0; at < bytes; at += 8)
    memcpy(p->wanted + start + at, &(uint64_t){mix(mix(seed) + at)}, MIN(8, bytes - at));
  p->messages[p->count++] = (weft_message){peer, p->arena + start, bytes, direction};
  p->used = end;
}

void add_ends(post *p, int from, int to, size_t bytes, uint64_t seed, bool skewed) {
  if (p->r->index == from) add(p, WEFT_SEND, to, bytes, seed, skewed ? mix(seed + 1) % 16 : 0);
  if (p->r->index == to) add(p, WEFT_RECEIVE, from, bytes, seed, skewed ? mix(seed + 2) % 16 : 0);
}

void add_ring(post *p, size_t bytes, uint64_t seed) {
  for (int from = 0; from < p->r->count; from++) add_ends(p, from, (from + 1) % p->r->count, bytes, seed + from, false);
}

void set_receives(const post *p, char *image, int byte) {
  for (const weft_message *m = p->messages; m < p->messages + p->count; m++)
    if (m->direction != WEFT_SEND) memset(image + (wanted_in(p, m) - p->wanted), byte, m->bytes);
}

/* A copy from pageable memory that had to wait for a kernel could hold up the process's other ranks meanwhile. */
void prepare(const post *p) {
  OK(weft_stream_synchronize(p->r->stream));
  char *image = memcpy(malloc(p->used + 1), p->wanted, p->used);
  set_receives(p, image, GUARD);
  upload(p->r, p->arena, image, p->used);
  free(image);
}

void compare(const post *p) {
  char *image = malloc(p->used + 1);
  download(p->r, image, p->arena, p->used);
  size_t at = memcmp(image, p->wanted, p->used) ? 0 : p->used;
  while (at < p->used && image[at] == p->wanted[at]) at++;
  const weft_message *m = p->messages;
  while (m < p->messages + p->count - 1 && wanted_in(p, m) + m->bytes + GAP <= p->wanted + at) m++;
  EXPECT_THAT(at == p->used, "byte %td of message %td (direction %d, rank %d, %zu bytes) is %#x, not %#x (%s)",
              p->wanted + at - wanted_in(p, m), m - p->messages, m->direction, m->peer, m->bytes, (uint8_t)image[at],
              (uint8_t)p->wanted[at], weft_comm_status(p->r->comm) == WEFT_OK ? "no failure" : weft_last_error());
  free(image);
}

void verify(const post *p) {
  compare(p);
  OK(weft_comm_status(p->r->comm));
}

weft_status send_group(const post *p, int first, int count) {
  return weft_sendrecv(p->coll, p->messages + first, count, p->r->stream, NULL);
}

void check_group(post *p) {
  prepare(p);
  OK(send_group(p, 0, p->count));
  verify(p);
  start_afresh(p);
}
