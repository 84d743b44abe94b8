#include "tests/harness/traffic.h"

#include <stdlib.h>
#include <weft/lanes.h>

typedef struct foreign_part {
  weft_span span;
  int owner;
} foreign_part;

struct meter {
  weft_observer observer;
  weft_stream stream;
  traffic counted;
  int count;
  foreign_part parts[];
};

static int owner_of(const meter *m, const void *address) {
  for (const foreign_part *part = m->parts; part < m->parts + m->count; part++)
    if ((uintptr_t)address - (uintptr_t)part->span.base < part->span.bytes) return part->owner;
  return -1;
}

/* NULL for this rank's own memory. */
static uint64_t *counter_for(meter *m, weft_access access) {
  if (access.kind == WEFT_ACCESS_MULTICAST_LOAD) return &m->counted.multicast_loaded;
  if (access.kind == WEFT_ACCESS_MULTICAST_STORE) return &m->counted.multicast_stored;
  int peer = access.address ? owner_of(m, access.address) : access.peer;
  if (peer < 0) return NULL;
  flow *with = &m->counted.with[peer];
  if (access.address) return access.kind == WEFT_ACCESS_LOAD ? &with->loaded : &with->stored;
  return access.kind == WEFT_ACCESS_PORT_GET ? &with->got : &with->put;
}

/* Relaxed, so that counting hides no race from ThreadSanitizer. */
static void notice(void *context, weft_access access) {
  uint64_t *counter = counter_for(context, access);
  if (counter) __atomic_fetch_add(counter, access.bytes, __ATOMIC_RELAXED);
}

meter *start_meter(const rank *r) {
  EXPECT_THAT(on_cpu(), "only the CPU target counts bytes");
  int ranks = weft_comm_ranks(r->comm), entries = WEFT_MAX_WINDOWS * ranks;
  meter *m = calloc(1, sizeof *m + entries * sizeof *m->parts);
  EXPECT(m);
  m->observer = (weft_observer){notice, m};
  m->stream = r->stream;
  const weft_span *spans = weft_comm_windows(r->comm);
  for (int i = 0; i < entries; i++)
    if (spans[i].base && i % ranks != weft_comm_rank(r->comm))
      m->parts[m->count++] = (foreign_part){spans[i], i % ranks};
  OK(weft_stream_observe(m->stream, &m->observer));
  return m;
}

traffic stop_meter(meter *m) {
  OK(weft_stream_observe(m->stream, NULL));
  traffic t = m->counted;
  free(m);
  for (const flow *f = t.with; f < t.with + MOST_TEST_RANKS; f++)
    t.all = (flow){t.all.stored + f->stored, t.all.loaded + f->loaded, t.all.put + f->put, t.all.got + f->got};
  return t;
}
