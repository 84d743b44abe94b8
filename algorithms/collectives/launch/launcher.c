/* The one launcher: it gives a call its algorithm, orders it after the last, and makes as many launches as the
 * scratch needs. */
#include "algorithms/collectives/launch/launcher.h"

#include <string.h>
#include <sys/param.h>
#include <weft/journal.h>
#include <weft/support.h>
#include <weft/trace.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/launch/descriptor.h"
#include "algorithms/collectives/select/choice.h"
#include "algorithms/collectives/select/model.h"

weft_status weft_coll_enqueue(weft_coll *coll, weft_stream stream, weft_launch_fn *launch, void *context) {
  return weft_stream_order_enqueue(&coll->order, stream, launch, context);
}

typedef struct job {
  const weft_coll *coll;
  const request *asked;
  choice chosen;
  const weft_kernel *kernel;
  union {
    weft_task task;
    char bytes[WEFT_MAX_ARGUMENT_BYTES];
  } args;
} job;

static size_t stretch_bytes(const weft_task *task, bool has_parts) {
  return task->bytes + (has_parts ? (task->ranks - 1) * task->stride : 0);
}

/* A switch is slow on a misaligned buffer, and plans, epilogues and a program's own algorithms are promised aligned
 * ones. */
static bool may_offer(const job *j, const char *buffer) {
  const algorithm_entry *e = j->chosen.entry;
  return (uintptr_t)buffer % 16 == 0 || (e->id < FIRST_OWN_ID && !has_trait(&e->algorithm, BY_SWITCH));
}

/* Where peers can find the stretch of a buffer that this launch takes. */
static uint64_t publish(const job *j, const char *buffer, bool has_parts, bool needed, char **multicast) {
  const weft_task *task = &j->args.task;
  if (!needed || !buffer) return WEFT_NOT_NEEDED;
  size_t bytes = stretch_bytes(task, has_parts);
  if (task->multicast) *multicast = weft_multicast_find(j->coll->comm, buffer, bytes);
  return may_offer(j, buffer) ? weft_buffer_location(j->coll->comm, buffer, bytes) : WEFT_OUT_OF_REACH;
}

static void publish_buffers(job *j, weft_stream stream) {
  const weft_algorithm *algorithm = &j->chosen.entry->algorithm;
  weft_task *task = &j->args.task;
  bool parts_in = weft_in_has_parts(task->collective), parts_out = weft_out_has_parts(task->collective);
  /* In an all-to-all in place, a rank would overwrite what its peer has yet to send. */
  bool clashes = parts_in && parts_out && task->in == task->out;
  if (!(algorithm->reads_inputs || algorithm->writes_outputs) || j->asked->query.uneven || clashes || !task->bytes)
    return;
  task->call.in = publish(j, task->in, parts_in, algorithm->reads_inputs, &task->multicast_in);
  /* A switch reads only windows. */
  if (task->call.in == WEFT_OUT_OF_REACH && !has_trait(algorithm, BY_SWITCH) && !j->coll->ignores_registrations &&
      may_offer(j, task->in))
    task->call.in = weft_registered_location(j->coll->comm, task->in, stretch_bytes(task, parts_in), stream);
  task->call.out = publish(j, task->out, parts_out, algorithm->writes_outputs, &task->multicast_out);
  /* A peer that was held up would write late, so it may write only where a shrink can stop that. */
  if (task->call.out > WEFT_NOT_NEEDED && !weft_window_revocable(j->coll->comm, task->call.out))
    task->call.out = WEFT_OUT_OF_REACH;
}

/* A long call holds no SMs while it waits for a rank that is late, and no kernel waits behind it on others. */
static bool is_long(const job *j) {
  enum { LONG = 8 << 20, LONG_IN_A_GRAPH = 64 << 20 }; /* ranks that replay graphs seldom wait, and launches count */
  const weft_query *query = &j->asked->query;
  size_t bytes = query->bytes * (weft_has_parts(query->collective) ? query->site->ranks : 1);
  return bytes >= (query->captured ? LONG_IN_A_GRAPH : LONG) && j->chosen.entry->id < FIRST_OWN_ID &&
         query->site->topology.domains == 1 && query->site->ranks > 1;
}

static weft_status launch_gate(job *j, weft_stream stream) {
  bool early = j->coll->can_start_early;
  j->args.task.early = false;
  j->chosen.shape.early = early;
  return weft_launch(&weft_gate, (weft_shape){1, 2 * j->coll->site.warp_size, early, true}, &j->args.task, stream);
}

static weft_status launch_in_stretches(void *context, weft_stream stream) {
  job *j = context;
  const weft_query *query = &j->asked->query;
  const weft_algorithm *algorithm = &j->chosen.entry->algorithm;
  weft_task *task = &j->args.task;
  size_t capacity = weft_entry_capacity(j->chosen.entry, query);
  if (is_long(j)) WEFT_TRY(launch_gate(j, stream));
  do {
    task->in = j->asked->call.in ? (const char *)j->asked->call.in + task->done : NULL;
    task->out = j->asked->call.out ? (char *)j->asked->call.out + task->done : NULL;
    task->bytes = MIN(query->bytes - task->done, capacity);
    publish_buffers(j, stream);
    algorithm->divide(algorithm, query, j->chosen.shape, task);
    WEFT_TRY(weft_launch(j->kernel, j->chosen.shape, task, stream));
    weft_journal_launched(j->coll->comm, &j->coll->journal, task->call.count, task->call.form, stream);
  } while ((task->done += task->bytes) < query->bytes);
  return WEFT_OK;
}

static void write_task(const job *j, weft_task *task) {
  const request *asked = j->asked;
  const weft_query *query = &asked->query;
  int ranks = query->site->ranks;
  *task = j->coll->constants;
  task->collective = query->collective;
  task->stride = query->bytes;
  task->root = asked->call.root;
  task->early = j->chosen.shape.early;
  task->call = weft_call_descriptor(asked, j->chosen);
  task->whole_out = asked->call.out;
  if (query->uneven && !weft_out_has_parts(query->collective)) task->whole_bytes = asked->parts[task->rank].bytes;
  if (!query->uneven && asked->call.out)
    task->whole_bytes = query->bytes * (weft_out_has_parts(query->collective) ? ranks : 1);

  task->how = query->how;
  if (query->how.op > WEFT_MAX) task->how.op = WEFT_SUM;
  if (query->how.op == WEFT_AVERAGE && ranks > 1) task->divisor = divisor_of(ranks, query->how.type);
  task->premultiplied = query->how.op == WEFT_PREMULTIPLIED_SUM;
  task->keeps_values = !weft_reduces(query->collective) || (ranks == 1 && !task->premultiplied);
  if (task->premultiplied && asked->options.factor_on_device) task->factor_at = asked->options.factor;
  else if (task->premultiplied) memcpy(&task->factor, asked->options.factor, weft_type_bytes(query->how.type));
}

weft_status weft_request_choose(const weft_coll *coll, const request *asked, choice *made) {
  WEFT_TRY(weft_choose(coll, &asked->query, &asked->options, made));
  const weft_algorithm *algorithm = &made->entry->algorithm;
  WEFT_REQUIRE(asked->query.uneven || !algorithm->extra_bytes || algorithm->extra || asked->options.extra,
               "%s takes %zu bytes of extra arguments; give them in the options", algorithm->name,
               algorithm->extra_bytes);
  return WEFT_OK;
}

weft_status weft_request_launch(weft_coll *coll, const request *asked, weft_stream stream) {
  const weft_query *query = &asked->query;
  WEFT_RANGE(coll->comm, weft_collective_name(query->collective));
  job j; /* not cleared, since most of it is room for arguments that are seldom there */
  j.coll = coll, j.asked = asked;
  WEFT_TRY(weft_request_choose(coll, asked, &j.chosen));
  const weft_algorithm *algorithm = &j.chosen.entry->algorithm;
  size_t extra_bytes = query->uneven ? query->site->ranks * sizeof *asked->parts : algorithm->extra_bytes;
  const void *extra = query->uneven ? asked->parts : algorithm->extra ?: asked->options.extra;
  weft_log(WEFT_LOG_DEBUG, "rank %d: %s of %zu bytes by %s on %d x %d threads, as %s says", weft_comm_rank(coll->comm),
           weft_collective_name(query->collective), query->bytes, algorithm->name, j.chosen.shape.blocks,
           j.chosen.shape.threads, j.chosen.reason);

  bool built_in = j.chosen.entry->id < FIRST_OWN_ID;
  bool common = algorithm->common_kernel && (built_in ? weft_is_common_work(query) : weft_is_common(query->how));
  j.kernel = query->uneven ? algorithm->uneven_kernel : common ? algorithm->common_kernel : algorithm->kernel;
  write_task(&j, &j.args.task);
  memset(j.args.bytes + sizeof(weft_task), 0, j.kernel->args_bytes - sizeof(weft_task));
  if (extra) memcpy(j.args.bytes + sizeof(weft_task), extra, extra_bytes);
  /* The parts of a call have been enqueued as one. */
  return asked->part_of_uneven ? launch_in_stretches(&j, stream)
                               : weft_coll_enqueue(coll, stream, launch_in_stretches, &j);
}
