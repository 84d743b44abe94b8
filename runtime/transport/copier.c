#include "runtime/transport/copier.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/memory/mapping.h"
#include "runtime/transport/poller.h"

enum { STORES_AT_ONCE = 256, LISTS_AT_ONCE = 8, WARPS_A_BLOCK = 4, BLOCKS_A_PROCESSOR = 32 };

/* Pinned, since a copy from pageable memory can hold up the whole runtime. */
typedef struct scratch {
  uint64_t stores[STORES_AT_ONCE];
  uint64_t words[WEFT_MOST_PACKED_BYTES / sizeof(uint32_t)];
} scratch;

struct weft_copier {
  int device;
  weft_stream stream;
  const weft_library_page_kernels *kernels;
  weft_device_info info; /* this and the next only with those */
  weft_event *events[LISTS_AT_ONCE];
  weft_mapping *scratch;
  weft_idle idle;
  pthread_t thread;
  sem_t bell;
  bool running;
  atomic_bool closing;
  _Atomic(weft_copy_op *) submitted; /* the latest first */
  _Atomic weft_status status;        /* stored once, after the message */
  char message[WEFT_MESSAGE_BYTES];
};

static size_t packet_words(const weft_copy_op *op) { return (op->bytes + 7) / 8 * 2; }

static void pack(uint64_t *words, const weft_copy_op *op, uint32_t flag) {
  for (size_t i = 0, at = 0; i < packet_words(op); i++, at += sizeof(uint32_t)) {
    uint32_t data = 0;
    if (at < op->bytes) memcpy(&data, op->from.host + at, MIN(sizeof data, op->bytes - at));
    __atomic_store_n(&words[i], (uint64_t)flag << 32 | data, __ATOMIC_RELAXED);
  }
}

static bool copies(const weft_copy_op *op) { return op->kind == WEFT_COPY_OP_COPY || op->kind == WEFT_COPY_OP_PAGES; }
static bool cpu_reaches(const weft_copy_op *op) { return op->to.host && (!copies(op) || op->from.host); }

static weft_library_page_copy page_copy(const weft_copy_op *op, char *to, char *from, const char *pages) {
  return (weft_library_page_copy){to, from, (const weft_page *)pages, op->value, op->bytes, op->packed};
}

static void copy_pages_here(const weft_copy_op *op) {
  weft_library_page_copy copy = page_copy(op, op->to.host, op->from.host, op->pages.host);
  for (uint64_t i = 0; i < copy.count; i++) {
    weft_page page = weft_library_page_at(&copy, i);
    memmove(copy.to + page.to, copy.from + page.from, copy.page_bytes);
  }
}

/* The runtime's copies cost microseconds each, so many pages take a kernel. One page needs no SM. */
static weft_status queue_pages(const weft_copier *copier, const weft_copy_op *op) {
  weft_library_page_copy copy = page_copy(op, op->to.base, op->from.base, op->pages.host);
  if (copy.count == 1) {
    weft_page page = weft_library_page_at(&copy, 0);
    return weft_memcpy(copy.to + page.to, copy.from + page.from, copy.page_bytes, copier->stream);
  }
  copy.pages = (const weft_page *)op->pages.base;
  uint64_t parts = copy.count * howmany(copy.page_bytes, copier->kernels->part_bytes);
  uint64_t blocks = MIN(howmany(parts, WARPS_A_BLOCK), (uint64_t)copier->info.processors * BLOCKS_A_PROCESSOR);
  weft_shape shape = {(int)blocks, WARPS_A_BLOCK * copier->info.warp_size};
  return weft_launch(copier->kernels->copy, shape, &copy, copier->stream);
}

bool weft_copy_op_try(const weft_copy_op *op) {
  if (!cpu_reaches(op)) return false;
  switch (op->kind) {
    case WEFT_COPY_OP_COPY: memmove(op->to.host, op->from.host, op->bytes); break;
    case WEFT_COPY_OP_STORE: __atomic_store_n((uint64_t *)op->to.host, op->value, __ATOMIC_RELEASE); break;
    case WEFT_COPY_OP_ADD: __atomic_fetch_add((uint64_t *)op->to.host, op->value, __ATOMIC_RELEASE); break;
    case WEFT_COPY_OP_PACKETS: pack((uint64_t *)op->to.host, op, (uint32_t)op->value); break;
    case WEFT_COPY_OP_PAGES: copy_pages_here(op); break;
  }
  return true;
}

static weft_status copy_now(const weft_copier *copier, void *to, const void *from, size_t bytes) {
  WEFT_TRY(weft_memcpy(to, from, bytes, copier->stream));
  return weft_stream_synchronize(copier->stream);
}

static weft_status add_on_device(const weft_copier *copier, const weft_copy_op *op, uint64_t *word) {
  WEFT_TRY(copy_now(copier, word, op->to.base, sizeof *word));
  *word += op->value;
  return copy_now(copier, op->to.base, word, sizeof *word);
}

/* A copy is not promised to keep a word whole. So the data goes ahead, under a flag that differs from the true one in
 * every byte, and the second copy changes only the flags. */
static weft_status pack_on_device(const weft_copier *copier, const weft_copy_op *op, uint64_t *words) {
  size_t bytes = packet_words(op) * sizeof *words;
  pack(words, op, ~(uint32_t)op->value);
  WEFT_TRY(copy_now(copier, op->to.base, words, bytes));
  pack(words, op, (uint32_t)op->value);
  return copy_now(copier, op->to.base, words, bytes);
}

static bool is_queueable(const weft_copy_op *op) {
  return op && !cpu_reaches(op) && (op->kind == WEFT_COPY_OP_COPY || op->kind == WEFT_COPY_OP_STORE);
}

/* Does one op, or as many as the stream can take without a wait between them. `*end` is the first not done. */
static weft_status do_some(const weft_copier *copier, weft_copy_op *op, weft_copy_op **end) {
  scratch *pinned = (scratch *)copier->scratch->region.host;
  *end = op->next;
  if (weft_copy_op_try(op)) return WEFT_OK;
  if (op->kind == WEFT_COPY_OP_ADD) return add_on_device(copier, op, pinned->words);
  if (op->kind == WEFT_COPY_OP_PACKETS) return pack_on_device(copier, op, pinned->words);
  for (int i = 0; i < STORES_AT_ONCE && is_queueable(op); i++, op = op->next) {
    pinned->stores[i] = op->value;
    if (op->kind == WEFT_COPY_OP_COPY) WEFT_TRY(weft_memcpy(op->to.base, op->from.base, op->bytes, copier->stream));
    else WEFT_TRY(weft_memcpy(op->to.base, &pinned->stores[i], sizeof(uint64_t), copier->stream));
  }
  *end = op;
  return weft_stream_synchronize(copier->stream);
}

static weft_copy_op *take_submitted(weft_copier *copier) {
  weft_copy_op *first = NULL;
  for (weft_copy_op *op = copier->submitted ? atomic_exchange(&copier->submitted, NULL) : NULL, *earlier; op;
       op = earlier) {
    earlier = op->next;
    op->next = first;
    first = op;
  }
  return first;
}

/* Returns the next op. */
static weft_copy_op *retire(weft_copy_op *op) {
  weft_copy_op *next = op->next; /* before its owner may use it again */
  atomic_store_explicit(&op->pending, false, memory_order_release);
  return next;
}

static bool is_device_list(const weft_copy_op *op) { return op->kind == WEFT_COPY_OP_PAGES && !cpu_reaches(op); }
static bool is_empty(const weft_copy_op *op) { return op->kind == WEFT_COPY_OP_COPY && !op->bytes; }

/* Does the lists of pages from `*first` on, and any empty ops among them. It waits only for the earliest, so that the
 * GPU has the next one queued while that one's slot is filled again. */
static weft_status do_lists(weft_copier *copier, weft_copy_op **first) {
  weft_copy_op *latest = NULL;
  for (uint64_t queued = 0, done = 0;; done++) {
    for (; queued - done < LISTS_AT_ONCE && !copier->closing; queued++) {
      weft_copy_op **next = queued == done ? first : &latest->next;
      if (!*next) *next = take_submitted(copier);
      if (!*next || !(is_device_list(*next) || is_empty(*next))) break;
      latest = *next;
      if (!is_empty(latest)) WEFT_TRY(queue_pages(copier, latest));
      WEFT_TRY(weft_event_record(copier->events[queued % LISTS_AT_ONCE], copier->stream));
    }
    if (done == queued) return WEFT_OK;
    WEFT_TRY(weft_event_synchronize(copier->events[done % LISTS_AT_ONCE]));
    *first = retire(*first);
  }
}

static weft_status run_ops(weft_copier *copier) {
  WEFT_ON_DEVICE(copier->device);
  for (weft_copy_op *op = NULL, *end; !copier->closing;) {
    if (!op && !(op = take_submitted(copier))) {
      weft_idle_rest(&copier->idle, &copier->bell);
      continue;
    }
    if (is_device_list(op)) {
      WEFT_TRY(do_lists(copier, &op));
    } else {
      WEFT_TRY(do_some(copier, op, &end));
      while (op != end) op = retire(op);
    }
    copier->idle.since_ns = 0;
  }
  return WEFT_OK;
}

static void *serve(void *argument) {
  weft_copier *copier = argument;
  weft_status status = run_ops(copier);
  snprintf(copier->message, sizeof copier->message, "%s", weft_last_error());
  copier->status = status;
  return NULL;
}

weft_status weft_copier_create(int device, const weft_library_page_kernels *kernels, weft_copier **made) {
  weft_copier *copier = *made = calloc(1, sizeof *copier);
  WEFT_ENSURE(copier, "make a copier");
  copier->device = device;
  copier->kernels = kernels;
  sem_init(&copier->bell, 0, 0);
  if (kernels) WEFT_TRY(weft_device_describe(device, &copier->info));
  for (int i = 0; kernels && i < LISTS_AT_ONCE; i++) WEFT_TRY(weft_event_create(&copier->events[i]));
  WEFT_TRY(weft_idle_create(&copier->idle));
  WEFT_TRY(weft_stream_create(&copier->stream));
  WEFT_TRY(weft_mapping_alloc(sizeof(scratch), true, &copier->scratch));
  WEFT_TRY(weft_poller_start(device, "weft-copier", &copier->thread, serve, copier));
  copier->running = true;
  return WEFT_OK;
}

void weft_copier_destroy(weft_copier *copier) {
  if (!copier) return;
  copier->closing = true;
  weft_bell_ring(&copier->bell);
  if (copier->running) pthread_join(copier->thread, NULL);
  for (int i = 0; i < LISTS_AT_ONCE; i++) weft_event_destroy(copier->events[i]);
  weft_stream_destroy(copier->stream);
  weft_mapping_release(copier->scratch);
  free(copier);
}

void weft_copier_submit(weft_copier *copier, weft_copy_op *op) {
  atomic_store_explicit(&op->pending, true, memory_order_relaxed);
  op->next = copier->submitted;
  while (!atomic_compare_exchange_weak(&copier->submitted, &op->next, op)) {
  }
  weft_bell_ring(&copier->bell);
}

/* A copier that has failed never looks at the marker. */
void weft_copier_finish(weft_copier *copier) {
  if (!copier) return;
  weft_dual_address nowhere = {NULL, copier->message};
  weft_copy_op marker = {WEFT_COPY_OP_COPY, nowhere, nowhere};
  weft_copier_submit(copier, &marker);
  for (weft_idle idle = {0}; !weft_copy_op_done(&marker) && copier->status == WEFT_OK;) weft_idle_rest(&idle, NULL);
}

weft_status weft_copier_status(const weft_copier *copier) {
  weft_status status = copier->status;
  return status == WEFT_OK ? WEFT_OK : WEFT_ERROR(status, "%s", copier->message);
}
