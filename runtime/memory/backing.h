/* Changing the memory behind a mapping while its addresses stay: to cut other processes off, or to give it back for a
 * while. Whoever has opened the allocation keeps the old backing, and keeps it alive, until it does the same. */
#pragma once

#include <weft/elastic.h>

#include "runtime/memory/mapping.h"

/* Whether it is weft's own, of a kind that can get new backing, and shared by windows alone. */
bool weft_mapping_renewable(const weft_mapping *mapping);

/* Gives it new backing with the same contents, and a new id. */
weft_status weft_mapping_renew(weft_mapping *mapping, weft_stream stream);

/* These take all of an owner's allocations that can be suspended: they copy the contents to the host, give up the
 * backing, and restore both. The last undoes as much of the others as has been done, and may be called again. */
weft_status weft_mappings_save(const void *owner, weft_stream stream);
weft_status weft_mappings_vacate(const void *owner);
weft_status weft_mappings_restore(const void *owner, weft_stream stream);

weft_memory_use weft_mappings_measure(const void *owner);

/* For another process's allocation. Ranks of this process share the mapping, so the later calls find nothing to do. */
weft_status weft_mapping_vacate(weft_mapping *mapping);
weft_status weft_mapping_reopen(weft_mapping *mapping, uint64_t id, weft_open_fn *open, const void *context);
