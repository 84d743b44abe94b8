/* weft_export and weft_import, for callers that hold mappings. */
#pragma once

#include "runtime/memory/mapping.h"

/* Offers `bytes` from `pointer`, which lie in `mapping`. */
weft_status weft_offer_mapping(weft_mapping *mapping, const void *pointer, size_t bytes, weft_offer **offer,
                               weft_handle *handle);

/* Takes a hold on the mapping, and yields the range that was offered. */
weft_status weft_import_mapping(const weft_handle *handle, weft_mapping **mapping, char **pointer, size_t *bytes);

/* Gives a vacant mapping of another process's allocation the backing that the handle leads to. */
weft_status weft_import_again(const weft_handle *handle, weft_mapping *mapping);

/* "descriptor", "fabric" or "legacy". */
const char *weft_handle_kind_name(weft_handle_kind kind);

/* What a mapping of the handle's allocation is known by. */
void weft_handle_identity(const weft_handle *handle, uint64_t *exporter, uint64_t *id);

/* Whether the handle offers that kind. */
bool weft_handle_offers(const weft_handle *handle, weft_handle_kind kind);

/* Opens another process's handle by that kind alone, and closes it again. */
weft_status weft_handle_try(const weft_handle *handle, weft_handle_kind kind);
