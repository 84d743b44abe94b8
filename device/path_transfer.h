/* One call of the data path, as its fast and its general half both see it. */
#pragma once

#include <weft/device/operands.h>
#include <weft/device/packet.h>
#include <weft/device/reduce.h>

typedef struct weft_transfer {
  weft_operands to, from;
  size_t bytes; /* of an operand */
  size_t total; /* of all sources, if `pairwise` */
  weft_watch *watch;
  weft_type type;
  weft_op op;
  bool pairwise; /* source i goes to destination i, and nothing is reduced */
} weft_transfer;

WEFT_INLINE size_t weft_unit(weft_transfer move) { return move.to.packets || move.from.packets ? 8 : 16; }

/* The length of slice `i` when `total` bytes are cut into slices of `slice`. */
WEFT_INLINE size_t weft_slice_bytes(size_t slice, size_t total, int i) {
  size_t before = i * slice, rest = total > before ? total - before : 0;
  return rest < slice ? rest : slice;
}
