/* The two functions of a PyTorch pluggable allocator, over memory that windows can share. */
#include <weft/gpu.h>
#include <weft/memory.h>

void *weft_pool_alloc(size_t bytes, int device, weft_stream stream) {
  (void)stream;
  weft_device_scope scope;
  void *pointer = NULL;
  if (weft_device_enter(device, &scope) != WEFT_OK) return NULL;
  weft_alloc(bytes, &pointer);
  weft_device_leave(&scope);
  return pointer;
}

/* PyTorch counts on a free to wait for the kernels that still use the memory, as the vendor's does. */
void weft_pool_free(void *pointer, size_t bytes, int device, weft_stream stream) {
  (void)bytes;
  weft_device_scope scope;
  if (weft_device_enter(device, &scope) != WEFT_OK) return; /* the process is ending */
  weft_stream_synchronize(stream);
  weft_free(pointer);
  weft_device_leave(&scope);
}
