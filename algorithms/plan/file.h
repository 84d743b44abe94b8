/* The plan file, which docs/plans.md lays out. Its words are little-endian, like every machine that weft runs on. */
#pragma once

#include <weft/types.h>

enum {
  PLAN_VERSION = 1,
  PLAN_NAME_BYTES = 32,
  MOST_PLAN_BYTES = 1 << 30,
  MOST_STEP_OPERANDS = 256,
  MOST_PLAN_THREADS = 512,
};

#define NOBODY UINT32_MAX

enum { BUFFER_INPUT, BUFFER_OUTPUT, FIRST_SCRATCH };
enum { OUT_OF_PLACE = 1, IN_PLACE = 2 };
enum { LINK_SEMAPHORE, LINK_MEMORY, LINK_PORT };
enum { STEP_MOVE, STEP_EACH, STEP_PUT, STEP_GET, STEP_FLUSH, STEP_SIGNAL, STEP_WAIT };
enum { RELAXED = 1, FROM_SWITCH = 2, TO_SWITCH = 4, BARRIER = 8, COMPLETES = 16, FILE_FLAGS = 31 };

typedef struct file_header {
  char magic[8];
  uint32_t version, bytes;
  uint64_t checksum; /* of all that follows */
  char name[PLAN_NAME_BYTES];
  uint64_t min_bytes, max_bytes;
  uint32_t collective, ranks, chunks, blocks, instances, threads, placements, by_packets, reference, piece_bytes;
  uint32_t scratches, channels, steps, operands, tag_bytes, line;
} file_header;

typedef struct file_scratch {
  uint32_t chunks, slots, packets;
} file_scratch;

typedef struct file_channel {
  uint32_t link, transport;
  struct {
    uint32_t rank, block;
  } ends[2];
  uint32_t credits[2];
} file_channel;

/* Its operands follow those of the step before: the sources, the targets, the channels. */
typedef struct file_step {
  uint32_t kind, flags, pipeline, line, sources, targets, channels;
} file_step;

typedef struct file_operand {
  uint32_t buffer, rank, number; /* of a chunk; a channel has only the last */
  uint32_t column, origin, writer;
} file_operand;

/* A file in which every number has been checked. */
typedef struct plan_file {
  file_header *header; /* a copy of the whole file, for the caller to free */
  const uint32_t *domains;
  const file_scratch *scratches;
  const file_channel *channels;
  const uint32_t *block_ends; /* in `steps`, by rank and block */
  const file_step *steps;
  const file_operand *operands;
  const char *tags;
} plan_file;

weft_status weft_plan_read(const void *data, size_t bytes, plan_file *file);

/* A file's whole contents, for the caller to free. */
weft_status weft_plan_fetch(const char *path, void **data, size_t *bytes);

/* Goes through the steps: `for (step_walk w = {0}; next_step(file, &w);)`. */
typedef struct step_walk {
  const file_step *step;
  const file_operand *sources, *targets, *channels;
  uint32_t rank, block;
} step_walk;

static inline bool next_step(const plan_file *file, step_walk *w) {
  uint32_t blocks = file->header->blocks, at = w->rank * blocks + w->block;
  w->sources = w->step ? w->channels + w->step->channels : file->operands;
  w->step = w->step ? w->step + 1 : file->steps;
  if (w->step == file->steps + file->header->steps) return false;
  while (w->step >= file->steps + file->block_ends[at]) at++;
  *w = (step_walk){
      w->step,     w->sources, w->sources + w->step->sources, w->sources + w->step->sources + w->step->targets,
      at / blocks, at % blocks};
  return true;
}

/* Of any buffer. Inputs and outputs have no slots and no packets. */
static inline file_scratch buffer_of(const plan_file *file, uint32_t buffer) {
  const file_header *h = file->header;
  if (buffer >= FIRST_SCRATCH) return file->scratches[buffer - FIRST_SCRATCH];
  bool has_parts = (buffer == BUFFER_INPUT ? weft_in_has_parts : weft_out_has_parts)((weft_collective)h->collective);
  return (file_scratch){h->chunks * (has_parts ? h->ranks : 1)};
}

static inline bool is_packets(const plan_file *file, const file_operand *chunk) {
  return buffer_of(file, chunk->buffer).packets;
}

static inline bool is_switched(const step_walk *w, const file_operand *chunk) {
  return w->step->flags & (chunk < w->targets ? FROM_SWITCH : TO_SWITCH);
}

static inline uint32_t peer_by(const file_channel *channel, uint32_t rank) {
  return channel->ends[channel->ends[0].rank == rank].rank;
}
