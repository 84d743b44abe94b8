/* Reading a plan file. That a plan is right is the verifier's to prove; this proves that the executor stays within its
 * memory, whatever the file holds. */
#include "algorithms/plan/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <weft/plan.h>
#include <weft/support.h>
#include <weft/task.h>

#define CHECK(condition, what) WEFT_REQUIRE(condition, "the plan file is not valid: %s; compile it again", what)

static bool between(uint32_t value, uint32_t least, uint32_t most) { return value >= least && value <= most; }

static weft_status check_seal(const file_header *h, size_t bytes) {
  const size_t sealed = offsetof(file_header, name);
  WEFT_REQUIRE(!memcmp(h->magic, "weftplan", sizeof h->magic), "this is not a plan file; make one with weft.compile");
  WEFT_REQUIRE(h->version == PLAN_VERSION,
               "the plan file has version %u, and this weft reads version %d; compile it again", h->version,
               PLAN_VERSION);
  WEFT_REQUIRE(h->bytes == bytes && h->checksum == weft_hash(WEFT_HASH_START, (const char *)h + sealed, bytes - sealed),
               "the plan file is damaged or cut short; compile it again");
  return WEFT_OK;
}

static weft_status check_header(const file_header *h) {
  uint32_t c = h->collective;
  CHECK(*h->name && memchr(h->name, '\0', sizeof h->name), "its name");
  CHECK(c == WEFT_ALLREDUCE || c == WEFT_ALLGATHER || c == WEFT_REDUCE_SCATTER || c == WEFT_ALLTOALL, "its collective");
  CHECK(between(h->ranks, 1, 8192) && between(h->chunks, 1, UINT16_MAX), "its ranks or chunks");
  CHECK(between(h->blocks, 1, 1024) && h->instances <= 1024 && h->threads <= MOST_PLAN_THREADS, "its grid");
  CHECK(between(h->placements, 1, IN_PLACE | OUT_OF_PLACE) && h->by_packets <= 1 && h->reference <= 1, "its traits");
  CHECK(h->min_bytes <= h->max_bytes, "its sizes");
  CHECK(h->piece_bytes % WEFT_LINE == 0 && h->piece_bytes <= 1 << 30, "its size of piece");
  return WEFT_OK;
}

static weft_status find_tables(plan_file *file) {
  const file_header *h = file->header;
  uint64_t sizes[] = {sizeof *file->domains * h->ranks,
                      sizeof *file->scratches * h->scratches,
                      sizeof *file->channels * h->channels,
                      sizeof *file->block_ends * h->ranks * h->blocks,
                      sizeof *file->steps * h->steps,
                      sizeof *file->operands * h->operands,
                      h->tag_bytes};
  const void *starts[sizeof sizes / sizeof *sizes];
  uint64_t at = sizeof *h;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; at += sizes[i++]) {
    CHECK(at + sizes[i] <= h->bytes, "its tables are longer than it is");
    starts[i] = (const char *)h + at;
  }
  CHECK(at == h->bytes, "its tables are shorter than it is");
  *file = (plan_file){file->header, starts[0], starts[1], starts[2], starts[3], starts[4], starts[5], starts[6]};
  return WEFT_OK;
}

static weft_status check_channel(const file_header *h, const file_channel *c) {
  for (int end = 0; end < 2; end++)
    CHECK(c->ends[end].rank < h->ranks && c->ends[end].block < h->blocks && c->credits[end] <= UINT8_MAX,
          "the end of a channel");
  CHECK(c->link <= LINK_PORT && (c->link == LINK_SEMAPHORE) == (c->ends[0].rank == c->ends[1].rank),
        "a channel's kind");
  CHECK(c->transport == WEFT_TRANSPORT_AUTO ||
            (c->link == LINK_PORT && between(c->transport, WEFT_TRANSPORT_COPY, WEFT_TRANSPORT_RDMA)),
        "a channel's transport");
  return WEFT_OK;
}

static weft_status check_tables(const plan_file *file) {
  const file_header *h = file->header;
  for (uint32_t r = 0, domains = 0; r < h->ranks; domains += file->domains[r++] == domains)
    CHECK(file->domains[r] <= domains, "its domains");
  for (const file_scratch *s = file->scratches; s < file->scratches + h->scratches; s++)
    CHECK(between(s->chunks, 1, UINT16_MAX) && s->packets <= h->by_packets && s->slots <= (s->packets ? 0 : UINT8_MAX),
          "a scratch buffer");
  for (uint32_t c = 0; c < h->channels; c++) WEFT_TRY(check_channel(h, &file->channels[c]));
  for (uint32_t b = 1; b < h->ranks * h->blocks; b++)
    CHECK(file->block_ends[b - 1] <= file->block_ends[b], "its blocks");
  CHECK(file->block_ends[h->ranks * h->blocks - 1] == h->steps, "its blocks");

  uint64_t operands = 0, tag_words = 0;
  for (const file_step *s = file->steps; s < file->steps + h->steps; s++) {
    uint64_t count = (uint64_t)s->sources + s->targets + s->channels;
    CHECK(count <= MOST_STEP_OPERANDS, "a step has too many operands");
    operands += count;
  }
  CHECK(operands == h->operands, "its steps and its operands differ in number");
  for (uint32_t i = 0; i < h->tag_bytes; i++) tag_words += !file->tags[i];
  CHECK(tag_words % 2 == 0 && (!h->tag_bytes || !file->tags[h->tag_bytes - 1]), "its tags");
  return WEFT_OK;
}

static bool has_operands_of_its_kind(const file_step *s) {
  if (s->flags & (FROM_SWITCH | TO_SWITCH) && s->kind != STEP_MOVE) return false;
  switch (s->kind) {
    case STEP_MOVE:
      return s->sources && s->targets && !s->channels && (s->sources == 1 || !(s->flags & FROM_SWITCH)) &&
             (s->targets == 1 || !(s->flags & TO_SWITCH));
    case STEP_EACH: return s->sources && s->sources == s->targets && !s->channels;
    case STEP_PUT:
    case STEP_GET: return s->sources == 1 && s->targets == 1 && s->channels == 1;
    case STEP_FLUSH: return !s->sources && !s->targets && s->channels == 1;
    case STEP_SIGNAL:
    case STEP_WAIT: return !s->sources && !s->targets && s->channels;
    default: return false;
  }
}

static weft_status check_chunk(const plan_file *file, const step_walk *w, const file_operand *o) {
  const file_header *h = file->header;
  bool is_source = o < w->targets;
  CHECK(o->buffer < FIRST_SCRATCH + h->scratches && o->rank < h->ranks && o->number < buffer_of(file, o->buffer).chunks,
        "a step names a chunk that is not there");
  const file_operand *first = w->step->kind != STEP_EACH ? w->sources : is_source ? o : o - w->step->sources;
  CHECK(o->column < h->chunks && o->column == first->column &&
            (o->buffer >= FIRST_SCRATCH || o->column == o->number % h->chunks),
        "a step's chunks differ in length");
  CHECK(w->step->pipeline || !buffer_of(file, o->buffer).slots, "slots are used outside a pipeline");
  CHECK(is_source || o->buffer != BUFFER_INPUT || h->placements == IN_PLACE, "a step writes to the input");
  CHECK(o->origin < h->ranks || o->origin == NOBODY, "the origin of a chunk");
  CHECK(!is_source || !is_packets(file, o) || (o->writer < h->ranks && o->rank == w->rank), "a source of packets");
  CHECK(o->rank == w->rank || !is_switched(w, o), "an operand of a switch");
  return WEFT_OK;
}

static bool is_one_list(const plan_file *file, const file_operand *list, uint32_t count, uint32_t most_plain) {
  uint32_t packets = 0;
  for (uint32_t i = 0; i < count; i++) packets += is_packets(file, &list[i]);
  return !packets || count - packets <= most_plain;
}

static weft_status check_transfer(const plan_file *file, const step_walk *w) {
  const file_step *s = w->step;
  for (const file_operand *o = w->sources; o < w->channels; o++) WEFT_TRY(check_chunk(file, w, o));
  uint32_t most_plain = s->kind == STEP_MOVE;
  CHECK(is_one_list(file, w->sources, s->sources, most_plain) &&
            is_one_list(file, w->targets, s->targets, most_plain) &&
            (!(s->flags & FROM_SWITCH) || is_one_list(file, w->sources, 1 + s->targets, 0)) &&
            !(s->flags & FROM_SWITCH && is_packets(file, w->sources)),
        "a step mixes packets and plain chunks");
  bool reduces = s->flags & (FROM_SWITCH | COMPLETES) || (s->kind == STEP_MOVE && s->sources > 1);
  CHECK(!reduces || weft_reduces((weft_collective)file->header->collective), "a step reduces, but not the collective");
  if (!s->channels) return WEFT_OK;
  const file_operand *own = s->kind == STEP_PUT ? w->sources : w->targets;
  const file_operand *theirs = s->kind == STEP_PUT ? w->targets : w->sources;
  CHECK(own->rank == w->rank && theirs->rank == peer_by(&file->channels[w->channels->number], w->rank) &&
            !is_packets(file, own),
        "a transfer does not suit its port channel");
  return WEFT_OK;
}

static weft_status check_step(const plan_file *file, const step_walk *w) {
  const file_step *s = w->step;
  CHECK(s->flags <= FILE_FLAGS && has_operands_of_its_kind(s), "a step of an unknown kind");
  CHECK(!s->pipeline || file->header->piece_bytes, "a pipeline has no size of piece");
  for (const file_operand *o = w->channels; o < w->channels + s->channels; o++) {
    CHECK(o->number < file->header->channels, "a step names a channel that is not there");
    const file_channel *c = &file->channels[o->number];
    int end = c->link == LINK_SEMAPHORE ? s->kind == STEP_WAIT : c->ends[1].rank == w->rank;
    CHECK(c->ends[end].rank == w->rank && c->ends[end].block == w->block, "a block uses another's channel");
    CHECK(s->kind >= STEP_SIGNAL || c->link == LINK_PORT, "a port's step is on another kind of channel");
  }
  return s->sources ? check_transfer(file, w) : WEFT_OK;
}

static weft_status check_file(plan_file *file, size_t bytes) {
  WEFT_TRY(check_seal(file->header, bytes));
  WEFT_TRY(check_header(file->header));
  WEFT_TRY(find_tables(file));
  WEFT_TRY(check_tables(file));
  for (step_walk w = {0}; next_step(file, &w);) WEFT_TRY(check_step(file, &w));
  return WEFT_OK;
}

weft_status weft_plan_read(const void *data, size_t bytes, plan_file *file) {
  WEFT_REQUIRE(data && bytes >= sizeof(file_header) && bytes <= MOST_PLAN_BYTES,
               "%zu bytes are not a plan file; make one with weft.compile", data ? bytes : 0);
  plan_file copy = {malloc(bytes)};
  WEFT_ENSURE(copy.header, "read a plan");
  memcpy(copy.header, data, bytes);
  weft_status status = check_file(&copy, bytes);
  if (status == WEFT_OK) *file = copy;
  else free(copy.header);
  return status;
}

weft_status weft_plan_check(const void *data, size_t bytes) {
  plan_file file;
  WEFT_TRY(weft_plan_read(data, bytes, &file));
  free(file.header);
  return WEFT_OK;
}

static weft_status read_whole(FILE *stream, const char *path, void **data, size_t *bytes) {
  struct stat facts;
  WEFT_REQUIRE(!fstat(fileno(stream), &facts) && S_ISREG(facts.st_mode) && facts.st_size <= MOST_PLAN_BYTES,
               "%s is not a plan file", path);
  void *contents = malloc(facts.st_size + 1);
  WEFT_ENSURE(contents, "read a plan");
  size_t length = fread(contents, 1, facts.st_size, stream);
  if (ferror(stream)) return free(contents), WEFT_ERROR(WEFT_SYSTEM, "cannot read the plan %s", path);
  *data = contents, *bytes = length;
  return WEFT_OK;
}

weft_status weft_plan_fetch(const char *path, void **data, size_t *bytes) {
  WEFT_REQUIRE(path, "a plan file needs a path");
  FILE *stream = fopen(path, "rbe");
  WEFT_REQUIRE(stream, "cannot open the plan %s: %s", path, strerror(errno));
  weft_status status = read_whole(stream, path, data, bytes);
  fclose(stream);
  return status;
}
