#include "tests/nccl/fixture.h"

#include <dlfcn.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *library;

static void open_library(void) {
  library = dlopen(library_path, RTLD_NOW);
  EXPECT_THAT(library, "%s", dlerror());
}

void *nccl_symbol(const char *name) {
  /* ThreadSanitizer does not see the loader's own lock, which orders the library's constructors before its use. */
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_library);
  void *found = dlsym(library, name);
  EXPECT_THAT(found, "%s", dlerror());
  return found;
}

void expect_result(const char *file, int line, ncclResult_t got, ncclResult_t wanted, const char *words) {
  const char *reason = NCCL(ncclGetLastError, NULL);
  if (got != wanted || (words && !strstr(reason, words)))
    rank_fail(file, line, "wanted %d \"%s\", got %d \"%s\"", wanted, words ?: "", got, reason);
}

void take_place(rank *r) {
  int devices;
  OK(weft_device_count(&devices));
  OK(weft_device_set(r->index % devices));
  if (r->options.host_id) setenv("WEFT_HOST_ID", r->options.host_id, 1);
  if (library_path && on_cpu()) { /* the CPU target's streams belong to one copy of weft */
    weft_stream_destroy(r->stream);
    r->stream = NULL;
  } else if (!r->stream) {
    OK(weft_stream_create(&r->stream));
  }
}

ncclUniqueId share_id(rank *r) {
  ncclUniqueId *shared = (ncclUniqueId *)r->board->notes[0];
  if (r->index == 0) DONE(ncclGetUniqueId, shared);
  meet(r);
  ncclUniqueId id = *shared;
  meet(r);
  return id;
}

const char *free_address(void) {
  static char text[32];
  struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(fd >= 0 && !bind(fd, &address, sizeof address) && !getsockname(fd, &address, &(socklen_t){sizeof address}));
  close(fd);
  snprintf(text, sizeof text, "127.0.0.1:%d", ntohs(address.sin_port));
  return text;
}

ncclComm_t join(rank *r, ncclConfig_t *config) {
  ncclComm_t comm;
  take_place(r);
  if (config) DONE(ncclCommInitRankConfig, &comm, r->count, share_id(r), r->index, config);
  else DONE(ncclCommInitRank, &comm, r->count, share_id(r), r->index);
  return comm;
}

/* In the order of NCCL's numbers. */
static const weft_type types[] = {WEFT_I8,  WEFT_U8,  WEFT_I32, WEFT_U32,  WEFT_I64,  WEFT_U64,
                                  WEFT_F16, WEFT_F32, WEFT_F64, WEFT_BF16, WEFT_E4M3, WEFT_E5M2};
static const weft_op ops[] = {WEFT_SUM, WEFT_PRODUCT, WEFT_MAX, WEFT_MIN, WEFT_AVERAGE, WEFT_PREMULTIPLIED_SUM};

static ncclResult_t call_as(const fixture *f, const trial *t, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm) {
  char *in = input_of(f, t), *out = output_of(f, t);
  weft_stream stream = f->r->stream;
  switch (t->collective) {
    case WEFT_ALLREDUCE: return NCCL(ncclAllReduce, in, out, t->count, type, op, comm, stream);
    case WEFT_REDUCE: return NCCL(ncclReduce, in, out, t->count, type, op, t->root, comm, stream);
    case WEFT_REDUCE_SCATTER: return NCCL(ncclReduceScatter, in, out, t->count, type, op, comm, stream);
    case WEFT_ALLGATHER: return NCCL(ncclAllGather, in, out, t->count, type, comm, stream);
    case WEFT_GATHER: return NCCL(ncclGather, in, out, t->count, type, t->root, comm, stream);
    case WEFT_SCATTER: return NCCL(ncclScatter, in, out, t->count, type, t->root, comm, stream);
    case WEFT_BROADCAST:
      return in == out ? NCCL(ncclBcast, out, t->count, type, t->root, comm, stream)
                       : NCCL(ncclBroadcast, in, out, t->count, type, t->root, comm, stream);
    default:
      return t->seed % 2 ? NCCL(ncclAllToAll, in, out, t->count, type, comm, stream)
                         : NCCL(ncclAlltoAll, in, out, t->count, type, comm, stream);
  }
}

ncclResult_t call_trial(const fixture *f, const trial *t, ncclComm_t comm) {
  ncclDataType_t type = 0;
  ncclRedOp_t op = 0;
  while (types[type] != t->type) type++;
  while (ops[op] != t->op) op++;
  if (t->op != WEFT_PREMULTIPLIED_SUM) return call_as(f, t, type, op, comm);
  uint64_t *temporary = malloc(sizeof *temporary);
  *temporary = factor_of(t, f->r->index);
  DONE(ncclRedOpCreatePreMulSum, &op, t->factor_on_device ? f->factor : temporary, type,
       t->factor_on_device ? ncclScalarDevice : ncclScalarHostImmediate, comm);
  explicit_bzero(temporary, sizeof *temporary);
  free(temporary);
  ncclResult_t result = call_as(f, t, type, op, comm);
  DONE(ncclRedOpDestroy, op, comm);
  return result;
}

void check_every_collective(const fixture *f, ncclComm_t comm) {
  for (weft_collective c = 0; c < WEFT_BARRIER; c++) {
    trial t = {33,
               types[c + 2],
               c % 4 ? WEFT_MAX : WEFT_PREMULTIPLIED_SUM,
               .seed = c,
               .collective = c,
               .root = f->r->count - 1,
               .factor_on_device = c == WEFT_REDUCE};
    prepare(f, &t);
    expect_result(__FILE__, __LINE__, call_trial(f, &t, comm), ncclSuccess, NULL);
    verify(f, &t);
  }
}

int64_t *words_from(const rank *r, int64_t first, size_t count) {
  int64_t *host = malloc(8 * count + 8), *device;
  for (size_t i = 0; i < count; i++) host[i] = first + (int64_t)i;
  OK(weft_alloc(8 * count + 8, (void **)&device));
  upload(r, device, host, 8 * count);
  free(host);
  return device;
}

void expect_words(const rank *r, const int64_t *words, int64_t first, size_t count) {
  int64_t *host = malloc(8 * count + 8);
  download(r, host, words, 8 * count);
  for (size_t i = 0; i < count; i++)
    EXPECT_THAT(host[i] == first + (int64_t)i, "word %zu is %ld, not %ld", i, host[i], first + (int64_t)i);
  free(host);
}

int64_t sum_over(const rank *r, ncclComm_t comm, int64_t mine) {
  int64_t *word = words_from(r, mine, 1);
  DONE(ncclAllReduce, word, word, 1, ncclInt64, ncclSum, comm, r->stream);
  int64_t sum = (int64_t)word_at(r, word);
  OK(weft_free(word));
  return sum;
}

bool has_passed(const int64_t *word) {
  rank aside = {0};
  OK(weft_stream_create(&aside.stream));
  bool passed = word_at(&aside, word) == 0;
  weft_stream_destroy(aside.stream);
  return passed;
}

void exchange_with_all(const rank *r, ncclComm_t comm, size_t count) {
  size_t n = r->count, half = count / 2;
  int64_t *in = words_from(r, (int64_t)r->index << 32, n * count), *out = words_from(r, -1, n * count);
  DONE(ncclGroupStart);
  for (int peer = 0; peer < r->count; peer++) { /* every receive comes before any send */
    DONE(ncclRecv, out + peer * count, half, ncclInt64, peer, comm, r->stream);
    DONE(ncclRecv, out + peer * count + half, 2 * (count - half), ncclFloat32, peer, comm, r->stream);
  }
  for (int peer = 0; peer < r->count; peer++) {
    DONE(ncclSend, in + peer * count, half, ncclInt64, peer, comm, r->stream);
    DONE(ncclSend, in + peer * count + half, 2 * (count - half), ncclFloat32, peer, comm, r->stream);
  }
  ncclResult_t ended = NCCL(ncclGroupEnd);
  expect_result(__FILE__, __LINE__, ended == ncclInProgress ? await_ready(comm) : ended, ncclSuccess, NULL);
  for (int64_t peer = 0; peer < r->count; peer++)
    expect_words(r, out + peer * count, (peer << 32) + r->index * (int64_t)count, count);
  OK(weft_free(in));
  OK(weft_free(out));
}

static ncclResult_t await_other_than(ncclComm_t comm, ncclResult_t passing) {
  ncclResult_t state = passing;
  for (int waited_ms = 0; waited_ms < 60000 && state == passing; waited_ms++) {
    DONE(ncclCommGetAsyncError, comm, &state);
    if (state == passing) sleep_ms(1);
  }
  return state;
}

ncclResult_t await_ready(ncclComm_t comm) { return await_other_than(comm, ncclInProgress); }
ncclResult_t await_error(ncclComm_t comm) { return await_other_than(comm, ncclSuccess); }

static int real_stderr;

void listen_to_stderr(void) {
  int kept = memfd_create("stderr", 0);
  EXPECT((real_stderr = dup(STDERR_FILENO)) >= 0 && dup2(kept, STDERR_FILENO) >= 0 && !close(kept));
}

const char *stderr_heard(void) {
  static char heard[1 << 16];
  ssize_t bytes = pread(STDERR_FILENO, heard, sizeof heard - 1, 0);
  EXPECT(dup2(real_stderr, STDERR_FILENO) >= 0 && !close(real_stderr) && bytes >= 0);
  heard[bytes] = '\0';
  char *warning = strstr(heard, "WARNING: ASan doesn't fully support"); /* its one line about fibers */
  if (!warning) return heard;
  char *rest = strchr(warning, '\n') + 1;
  while (warning > heard && warning[-1] != '\n') warning--;
  memmove(warning, rest, strlen(rest) + 1);
  return heard;
}
