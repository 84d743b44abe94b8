/* Makes a case's calls through weft's C API, or hands them to a library. */
#include <sys/param.h>
#include <unistd.h>
#include <weft/messages.h>
#include <weft/plan.h>

#include "tools/bench/bench.h"
#include "tools/cli/job.h"

/* The calls of a group have a slot each, aligned as PyTorch's allocator aligns tensors. */
static size_t slot_bytes(const bench_case *c) {
  return roundup(c->bytes + MAX(c->in_offset, c->out_offset) * weft_type_bytes(c->type), 512);
}

size_t room_for(const bench_case *c) { return c->group * slot_bytes(c); }

void subject_open(subject *s, weft_comm *comm, bool is_library, size_t room, bool for_eager_calls) {
  if (is_library) s->library = nccl_join(s->name, s->blocks, weft_comm_bootstrap(comm));
  else check(weft_coll_create(comm, NULL, &s->coll));
  if (s->coll) check(weft_plan_load_setting(s->coll));
  s->buffer_bytes = roundup(room + 1, (size_t)2 << 20);
  s->buffer_count = for_eager_calls ? 4 : 2;
  for (void **buffer = (void **)s->buffers; buffer < (void **)s->buffers + s->buffer_count; buffer++)
    check(s->library ? nccl_alloc(s->library, s->buffer_bytes, buffer) : weft_alloc(s->buffer_bytes, buffer));
}

void subject_hold_buffers(subject *s, weft_stream stream) {
  bench_case c = {WEFT_ALLREDUCE, .type = WEFT_F32, .count = s->buffer_bytes / sizeof(float), .group = 1,
                  .options = {sizeof c.options}};
  check(weft_graph_begin(stream));
  /* If the user's settings refuse this call, the cases' own graphs still register their buffers. */
  for (int i = 0; i < 2; i++) (void)subject_call(s, &c, &(buffers){s->buffers[i], s->buffers[i]}, stream);
  check(weft_graph_end(stream, &s->holder));
}

void await_registrations(void) {
  if (!on_cpu()) usleep(300000);
}

void subject_close(subject *s) {
  weft_graph_destroy(s->holder);
  if (s->library) return check(nccl_leave(s->library, s->buffers, s->buffer_count));
  weft_coll_destroy(s->coll);
  for (int i = 0; i < s->buffer_count; i++) {
    weft_registration_destroy(s->registrations[i]);
    check(weft_free(s->buffers[i]));
  }
}

static weft_status register_buffer(subject *s, memory_kind memory, int i) {
  if (s->library) return nccl_register(s->library, memory, s->buffers[i], s->buffer_bytes);
  weft_comm *comm = weft_coll_comm(s->coll);
  if (memory == LOCAL) return weft_registration_create(comm, s->buffers[i], s->buffer_bytes, &s->registrations[i]);
  weft_window *window; /* the comm destroys it */
  return weft_window_register(comm, s->buffers[i], s->buffer_bytes, &window);
}

weft_status subject_register(subject *s, memory_kind memory) {
  for (int i = 0; i < s->buffer_count; i++) WEFT_TRY(register_buffer(s, memory, i));
  if (memory == LOCAL) await_registrations();
  return WEFT_OK;
}

void subject_buffers(const subject *s, const bench_case *c, placement where, buffers *at) {
  char *const *pair = s->buffers + (c->eager ? 2 : 0);
  for (int i = 0; i < c->group; i++) {
    char *in = pair[0] + i * slot_bytes(c) + c->in_offset * weft_type_bytes(c->type);
    char *whole = pair[1] + i * slot_bytes(c) + c->out_offset * weft_type_bytes(c->type);
    char *part = whole + c->rank * part_bytes(c);
    if (where == OUT_OF_PLACE) at[i] = (buffers){in, whole};
    else if (weft_in_has_parts(c->operation) == weft_out_has_parts(c->operation)) at[i] = (buffers){whole, whole};
    else at[i] = weft_in_has_parts(c->operation) ? (buffers){whole, part} : (buffers){part, whole};
  }
}

static weft_call call_of(const bench_case *c, buffers at) {
  return (weft_call){c->operation, at.in, at.out, c->count, c->type, c->op, c->root};
}

static weft_status pass_round_ring(const subject *s, const bench_case *c, const buffers *at, weft_stream stream) {
  weft_message messages[2 * c->group], *next = messages;
  for (int i = 0; i < c->group; i++) {
    *next++ = (weft_message){(c->rank + 1) % c->ranks, at[i].in, c->bytes, WEFT_SEND};
    *next++ = (weft_message){(c->rank + c->ranks - 1) % c->ranks, at[i].out, c->bytes, WEFT_RECEIVE};
  }
  return weft_sendrecv(s->coll, messages, 2 * c->group, stream, &c->options);
}

weft_status subject_call(const subject *s, const bench_case *c, const buffers *at, weft_stream stream) {
  if (s->library) return nccl_call(s->library, c, at, stream);
  if (c->operation == SENDRECV) return pass_round_ring(s, c, at, stream);
  weft_call calls[c->group];
  for (int i = 0; i < c->group; i++) calls[i] = call_of(c, at[i]);
  return c->group == 1 ? weft_coll_call(s->coll, calls, stream, &c->options)
                       : weft_coll_group(s->coll, calls, c->group, stream, &c->options);
}

weft_call_options subject_choice(const subject *s, const bench_case *c) {
  weft_call_options choice = c->options;
  if (!s->coll || c->operation == SENDRECV || c->group > 1) return choice;
  weft_call call = call_of(c, (buffers){0});
  uint64_t factor = factor_bits(c);
  if (c->op == WEFT_PREMULTIPLIED_SUM) choice.factor = &factor;
  check(weft_coll_choice(s->coll, &call, &choice, &choice));
  choice.factor = NULL;
  return choice;
}
