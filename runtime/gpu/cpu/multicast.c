/* Multicast on the CPU target. Its addresses are ones that no memory can have, so that an ordinary access to one
 * faults; the emulated instructions look up the places that it stands for. */
#include <stdatomic.h>
#include <string.h>
#include <weft/handles.h>
#include <weft/lanes.h>

#include "runtime/gpu/multicast.h"

/* An address is the tag, the object's number, and an offset. */
#define TAG (UINT64_C(1) << 62)
enum { OFFSET_BITS = 40, OBJECTS = 1024, PAGE_BITS = 12 };

typedef struct binding {
  _Atomic uint64_t pages; /* the first above their count, in one word, since kernels search while others are bound */
  char *places[WEFT_MAX_DOMAIN];
} binding;

typedef struct emulated {
  int devices;
  atomic_int used;
  binding bindings[WEFT_MAX_WINDOWS];
} emulated;

static _Atomic(emulated *) objects[OBJECTS];

static emulated *object_at(const void *address) {
  uint64_t number = ((uintptr_t)address ^ TAG) >> OFFSET_BITS;
  return number < OBJECTS ? atomic_load_explicit(&objects[number], memory_order_relaxed) : NULL;
}

static binding *binding_at(emulated *object, size_t offset, size_t *within) {
  for (int i = 0; object && i < atomic_load_explicit(&object->used, memory_order_relaxed); i++) {
    uint64_t pages = atomic_load_explicit(&object->bindings[i].pages, memory_order_relaxed);
    *within = offset - (pages >> 32 << PAGE_BITS);
    if (*within >> PAGE_BITS < (uint32_t)pages) return &object->bindings[i];
  }
  return NULL;
}

char *weft_lane_multicast(const void *address, int device) {
  size_t within;
  emulated *object = object_at(address);
  const binding *found = binding_at(object, (uintptr_t)address % (UINT64_C(1) << OFFSET_BITS), &within);
  if (!found) __builtin_trap(); /* no window has this multicast address: a GPU would fault too */
  return device < object->devices ? found->places[device] + within : NULL;
}

weft_status weft_gpu_multicast_check(void) { return WEFT_OK; }

static weft_status take_number(weft_multicast_object *object) {
  emulated *made = calloc(1, sizeof *made);
  WEFT_ENSURE(made, "make a multicast object");
  made->devices = object->devices;
  for (uint64_t number = 0; number < OBJECTS; number++) {
    emulated *none = NULL;
    if (atomic_compare_exchange_strong(&objects[number], &none, made))
      return object->vendor = TAG | number << OFFSET_BITS, WEFT_OK;
  }
  free(made);
  return WEFT_ERROR(WEFT_EXHAUSTED, "all %d multicast objects are in use", OBJECTS);
}

weft_status weft_gpu_multicast_create(weft_multicast_object *object, weft_ipc_handle *ipc, int *fd) {
  object->bytes = (size_t)1 << OFFSET_BITS;
  object->granule = (size_t)1 << PAGE_BITS;
  ipc->kinds = 0;
  *fd = -1;
  return take_number(object);
}

weft_status weft_gpu_multicast_open(weft_multicast_object *object, const weft_ipc_handle *ipc, int fd) {
  return (void)ipc, (void)fd, take_number(object);
}

weft_status weft_gpu_multicast_join(const weft_multicast_object *object) { return (void)object, WEFT_OK; }
weft_status weft_gpu_multicast_map(weft_multicast_object *object) {
  return object->base = (char *)object->vendor, WEFT_OK;
}

void weft_gpu_multicast_release(const weft_multicast_object *object) {
  if (object->vendor) free(atomic_exchange(&objects[(object->vendor ^ TAG) >> OFFSET_BITS], NULL));
}

weft_status weft_gpu_multicast_bind(const weft_multicast_object *object, const weft_binding *wanted) {
  if (!wanted->region->host) return WEFT_ERROR(WEFT_UNSUPPORTED, "only memory from weft_alloc can be bound");
  emulated *e = object_at(object->base);
  size_t within;
  WEFT_REQUIRE(!binding_at(e, wanted->offset, &within), "offset %zu of the multicast object is bound already",
               wanted->offset);
  int i = 0;
  while (e->bindings[i].pages) i++;
  memcpy((void *)e->bindings[i].places, (const void *)wanted->all, sizeof wanted->all);
  e->bindings[i].pages = wanted->offset >> PAGE_BITS << 32 | wanted->bytes >> PAGE_BITS;
  if (i == e->used) e->used++;
  return WEFT_OK;
}

void weft_gpu_multicast_unbind(const weft_multicast_object *object, size_t offset, size_t bytes) {
  binding_at(object_at(object->base), offset, &bytes)->pages = 0;
}

weft_status weft_gpu_multicast_try(uint64_t *everywhere, uint64_t value, const uint64_t *addends, uint64_t *sum,
                                   weft_stream stream) {
  *sum = 0;
  for (int device = 0; weft_lane_multicast(addends, device); device++) {
    *(uint64_t *)weft_lane_multicast(everywhere, device) = value;
    *sum += *(const uint64_t *)weft_lane_multicast(addends, device);
  }
  return weft_stream_synchronize(stream);
}
