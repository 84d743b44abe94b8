/* Device memory that other processes can map, and the handles that lead to it. Windows do all this for a comm. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <weft/status.h>

/* Uninitialised memory on the current device. It lives on for as long as any window or peer maps it. */
WEFT_API weft_status weft_alloc(size_t bytes, void **pointer);

/* Gives up what weft_alloc or weft_import returned, or NULL. No kernel may still be using it.
 * Safe during a graph capture and from an exit handler. */
WEFT_API weft_status weft_free(void *pointer);

/* Plain bytes that admit their holder to some memory, so pass them only to the job's ranks. One handle carries
 * every way that the memory can be shared: a file descriptor, a fabric handle, legacy IPC. */
typedef struct weft_handle {
  uint64_t words[32];
} weft_handle;

typedef struct weft_offer weft_offer;

/* Offers any part of an allocation, weft's or the vendor's. The handle works until the offer is withdrawn. */
WEFT_API weft_status weft_export(void *pointer, size_t bytes, weft_offer **offer, weft_handle *handle);

/* Mappings that have been made already stay. */
WEFT_API void weft_withdraw(weft_offer *offer);

/* Maps the memory for the current device, by the first way that works. An allocation is opened once however
 * often it is imported, and closed with its last weft_free. */
WEFT_API weft_status weft_import(const weft_handle *handle, void **pointer);
