/* Collective steps and tagged messages over the mesh. A step takes log2(ranks) rounds: in each, a rank sends to the
 * one `distance` above it and hears from the one `distance` below. So no rank is a hub, and none finishes a step
 * before all have begun it. */
#include "runtime/bootstrap/bootstrap.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"

typedef enum step_kind { BARRIER, ALLGATHER, BROADCAST, VOTE } step_kind;

static const char *const step_names[] = {"barrier", "allgather", "broadcast", "set-up vote"};

/* What must be the same on all ranks. It travels as the note of each message. */
typedef union step_form {
  struct {
    uint32_t kind : 2, root : 30, bytes;
  };
  uint64_t word;
} step_form;

typedef struct step {
  weft_bootstrap *bootstrap;
  step_form form;
  weft_mesh_wait wait;
} step;

static const char *const step_purposes[] = {"come to a bootstrap barrier", "come to a bootstrap allgather",
                                            "come to a bootstrap broadcast", "make the same set-up call"};

static weft_mesh_wait begin_wait(const weft_job *job, const char *purpose) {
  return (weft_mesh_wait){weft_deadline(job->timeout_ms), weft_deadline(purpose ? job->stall_ms : 0), purpose};
}

static weft_status begin(weft_bootstrap *bootstrap, step_kind kind, int root, size_t bytes, step *s) {
  WEFT_TRY(weft_mesh_status(bootstrap->mesh));
  weft_mesh_begin_step(bootstrap->mesh);
  *s = (step){bootstrap, {{kind, root, (uint32_t)bytes}}, begin_wait(&bootstrap->job, step_purposes[kind])};
  return WEFT_OK;
}

static weft_status name_the_missing(const step *s, int awaited) {
  weft_mesh *mesh = s->bootstrap->mesh;
  WEFT_TRY(weft_mesh_status(mesh));
  char missing[512];
  snprintf(missing, sizeof missing, "rank %d", awaited); /* unless the roll call finds who holds that one up */
  weft_mesh_roll_call(mesh, missing, sizeof missing);
  weft_set_last_error(
      "%s did not come to a bootstrap %s within %ld ms; make the same calls on every rank, or raise "
      "WEFT_TIMEOUT_MS",
      missing, step_names[s->form.kind], s->bootstrap->job.timeout_ms);
  return weft_mesh_fail(mesh, WEFT_TIMEOUT);
}

static weft_status exchange(step *s, int distance, const void *out, size_t out_bytes, void *in, size_t in_bytes) {
  weft_mesh *mesh = s->bootstrap->mesh;
  const weft_job *job = &s->bootstrap->job;
  int above = (job->rank + distance) % job->ranks, below = (job->rank - distance + job->ranks) % job->ranks;
  WEFT_SCOPED weft_frame *frame = NULL;
  weft_status status = weft_mesh_send(mesh, above, WEFT_TAG_STEP, s->form.word, out, out_bytes, s->wait.deadline);
  if (status == WEFT_OK) status = weft_mesh_receive(mesh, below, WEFT_TAG_STEP, &s->wait, &frame);
  if (status != WEFT_OK) return status == WEFT_TIMEOUT ? name_the_missing(s, below) : status;

  step_form mine = s->form, theirs = {.word = frame->header.note};
  if (theirs.word != mine.word || frame->header.bytes != in_bytes) {
    weft_set_last_error(
        "rank %d is in a bootstrap %s (%u bytes, root %d), but rank %d in a %s (%u bytes, root %d); "
        "make the same calls on every rank",
        job->rank, step_names[mine.kind], mine.bytes, mine.root, below, step_names[theirs.kind], theirs.bytes,
        theirs.root);
    return weft_mesh_fail(mesh, WEFT_MISMATCH);
  }
  if (in_bytes) memcpy(in, frame->data, in_bytes);
  return WEFT_OK;
}

/* A rank that cannot go on with a step would leave the others waiting, so it fails the job. */
static weft_status out_of_memory(weft_bootstrap *bootstrap) {
  weft_set_last_error("rank %d is out of host memory", bootstrap->job.rank);
  return weft_mesh_fail(bootstrap->mesh, WEFT_EXHAUSTED);
}

static weft_status gather(weft_bootstrap *bootstrap, step_kind kind, const void *mine, void *all, size_t bytes) {
  size_t rank = bootstrap->job.rank, ranks = bootstrap->job.ranks;
  step s;
  WEFT_TRY(begin(bootstrap, kind, 0, bytes, &s));
  WEFT_SCOPED char *known = malloc(ranks * bytes + 1); /* entry i is from the rank i below this one */
  if (!known) return out_of_memory(bootstrap);
  if (bytes) memcpy(known, mine, bytes);
  for (size_t distance = 1; distance < ranks; distance *= 2) {
    size_t passed = MIN(distance, ranks - distance) * bytes;
    WEFT_TRY(exchange(&s, (int)distance, known, passed, known + distance * bytes, passed));
  }
  for (size_t i = 0; bytes && i < ranks; i++)
    memcpy((char *)all + (rank + ranks - i) % ranks * bytes, known + i * bytes, bytes);
  return WEFT_OK;
}

static weft_status check_data(const weft_bootstrap *bootstrap, const void *data, size_t bytes, size_t most) {
  WEFT_REQUIRE(bootstrap, "the bootstrap is NULL");
  WEFT_REQUIRE(data || !bytes, "the data is NULL, but should have %zu bytes", bytes);
  WEFT_REQUIRE(bytes <= most, "%zu bytes are more than the bootstrap takes here, %zu; split them", bytes, most);
  return WEFT_OK;
}

static weft_status check_rank(const weft_bootstrap *bootstrap, int rank) {
  WEFT_REQUIRE(rank >= 0 && rank < bootstrap->job.ranks, "there is no rank %d of %d", rank, bootstrap->job.ranks);
  return WEFT_OK;
}

weft_status weft_bootstrap_barrier(weft_bootstrap *bootstrap) {
  WEFT_TRY(check_data(bootstrap, NULL, 0, 0));
  return gather(bootstrap, BARRIER, NULL, NULL, 0);
}

weft_status weft_bootstrap_allgather(weft_bootstrap *bootstrap, const void *mine, void *all, size_t bytes) {
  WEFT_TRY(check_data(bootstrap, mine, bytes, SIZE_MAX));
  WEFT_TRY(check_data(bootstrap, all, bytes, WEFT_MAX_MESSAGE / bootstrap->job.ranks));
  return gather(bootstrap, ALLGATHER, mine, all, bytes);
}

weft_status weft_bootstrap_broadcast(weft_bootstrap *bootstrap, void *data, size_t bytes, int root) {
  WEFT_TRY(check_data(bootstrap, data, bytes, WEFT_MAX_MESSAGE));
  WEFT_TRY(check_rank(bootstrap, root));
  int ranks = bootstrap->job.ranks, place = (bootstrap->job.rank - root + ranks) % ranks;
  step s;
  WEFT_TRY(begin(bootstrap, BROADCAST, root, bytes, &s));
  WEFT_SCOPED char *copy = malloc(bytes + 1); /* the caller's data changes only on success */
  if (!copy) return out_of_memory(bootstrap);
  if (bytes && !place) memcpy(copy, data, bytes);
  for (int distance = 1; distance < ranks; distance *= 2) {
    bool gives = place < distance && place + distance < ranks, gets = place >= distance && place < 2 * distance;
    WEFT_TRY(exchange(&s, distance, copy, gives ? bytes : 0, copy, gets ? bytes : 0));
  }
  if (bytes && place) memcpy(data, copy, bytes);
  return WEFT_OK;
}

weft_status weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine) {
  WEFT_TRY(check_data(bootstrap, NULL, 0, 0));
  char message[WEFT_MESSAGE_BYTES] = "";
  snprintf(message, sizeof message, "%s", weft_last_error());
  WEFT_SCOPED uint8_t *votes = calloc(bootstrap->job.ranks, 1);
  if (!votes) return out_of_memory(bootstrap);
  WEFT_TRY(gather(bootstrap, VOTE, &(uint8_t){mine}, votes, 1));
  for (int r = 0; r < bootstrap->job.ranks; r++) {
    if (votes[r] == WEFT_OK) continue;
    WEFT_TRY(weft_bootstrap_broadcast(bootstrap, message, sizeof message, r));
    return WEFT_ERROR((weft_status)votes[r], "rank %d: %.*s", r, (int)sizeof message - 1, message);
  }
  return WEFT_OK;
}

static weft_status message_timed_out(weft_bootstrap *bootstrap, int peer, const char *verb, uint64_t tag) {
  char what[48] = "its part of the set-up";
  if (tag <= UINT32_MAX) snprintf(what, sizeof what, "the message with tag %lu", tag);
  weft_set_last_error("rank %d did not %s %s for rank %d within %ld ms; make matching calls, or raise WEFT_TIMEOUT_MS",
                      peer, verb, what, bootstrap->job.rank, bootstrap->job.timeout_ms);
  return weft_mesh_fail(bootstrap->mesh, WEFT_TIMEOUT);
}

weft_status weft_message_send(weft_bootstrap *bootstrap, int peer, uint64_t tag, const void *data, size_t bytes) {
  WEFT_TRY(check_data(bootstrap, data, bytes, WEFT_MAX_MESSAGE));
  WEFT_TRY(check_rank(bootstrap, peer));
  int64_t deadline = weft_deadline(bootstrap->job.timeout_ms);
  weft_status status = weft_mesh_send(bootstrap->mesh, peer, tag, 0, data, bytes, deadline);
  return status == WEFT_TIMEOUT ? message_timed_out(bootstrap, peer, "take", tag) : status;
}

weft_status weft_message_receive(weft_bootstrap *bootstrap, int peer, uint64_t tag, void *data, size_t bytes) {
  WEFT_TRY(check_data(bootstrap, data, bytes, WEFT_MAX_MESSAGE));
  WEFT_TRY(check_rank(bootstrap, peer));
  weft_frame *frame;
  weft_mesh_wait wait = begin_wait(&bootstrap->job, tag > UINT32_MAX ? "send its part of the set-up" : NULL);
  weft_status status = weft_mesh_receive(bootstrap->mesh, peer, tag, &wait, &frame);
  if (status != WEFT_OK) return status == WEFT_TIMEOUT ? message_timed_out(bootstrap, peer, "send", tag) : status;
  uint32_t sent = frame->header.bytes;
  if (sent != bytes) {
    weft_mesh_put_back(bootstrap->mesh, peer, frame);
    return WEFT_ERROR(WEFT_INVALID, "rank %d sent %u bytes with tag %lu, not %zu; receive that many", peer, sent, tag,
                      bytes);
  }
  if (bytes) memcpy(data, frame->data, bytes);
  free(frame);
  return WEFT_OK;
}

weft_status weft_bootstrap_send(weft_bootstrap *bootstrap, int peer, uint32_t tag, const void *data, size_t bytes) {
  return weft_message_send(bootstrap, peer, tag, data, bytes);
}

weft_status weft_bootstrap_receive(weft_bootstrap *bootstrap, int peer, uint32_t tag, void *data, size_t bytes) {
  return weft_message_receive(bootstrap, peer, tag, data, bytes);
}

/* This makes the sockets by which the news of a failure reaches every rank. A rank that fails first has to make them.
 */
static weft_status connect_ranks(weft_bootstrap *bootstrap) {
  int rank = bootstrap->job.rank, ranks = bootstrap->job.ranks;
  weft_status status = weft_bootstrap_barrier(bootstrap);
  if (status == WEFT_OK) return WEFT_OK;
  for (int distance = 1; distance < ranks; distance *= 2)
    weft_mesh_warn(bootstrap->mesh, (rank - distance + ranks) % ranks);
  weft_mesh_renumber_error(bootstrap->mesh);
  return status;
}

weft_status weft_bootstrap_start(const weft_job *job, weft_rank_table *table, weft_bootstrap **made) {
  weft_bootstrap *bootstrap = calloc(1, sizeof *bootstrap);
  WEFT_ENSURE(bootstrap, "make a bootstrap");
  bootstrap->job = *job;
  weft_status status = weft_mesh_create(job, table, &bootstrap->mesh);
  if (status == WEFT_OK) status = connect_ranks(bootstrap);
  if (status == WEFT_OK) *made = bootstrap;
  else weft_bootstrap_destroy(bootstrap);
  return status;
}

weft_status weft_bootstrap_create(const weft_options *options, weft_bootstrap **made) {
  WEFT_REQUIRE(made, "weft_bootstrap_create needs a place for the bootstrap");
  weft_job job;
  WEFT_SCOPED_RANK_TABLE(table);
  WEFT_TRY(weft_job_read(options, &job));
  WEFT_TRY(weft_rendezvous_join(&job, &table));
  return weft_bootstrap_start(&job, &table, made);
}

void weft_bootstrap_destroy(weft_bootstrap *bootstrap) {
  if (bootstrap && bootstrap->mesh) weft_mesh_destroy(bootstrap->mesh);
  free(bootstrap);
}

int weft_bootstrap_rank(const weft_bootstrap *bootstrap) { return bootstrap->job.rank; }
int weft_bootstrap_ranks(const weft_bootstrap *bootstrap) { return bootstrap->job.ranks; }
int64_t weft_bootstrap_stall_ms(const weft_bootstrap *bootstrap) { return bootstrap->job.stall_ms; }
