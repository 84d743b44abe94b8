#define WEFT_128_REGISTERS 1
#include "tests/device/path_kernels.h"

#include <weft/device/path.h>

typedef struct lists {
  weft_operands to, from, inboxes;
} lists;

WEFT_INLINE lists lists_of(const path_args *a, int sources, bool unrolled) {
  lists l = {weft_listed(a->to, 0, a->targets), weft_unrolled(weft_listed(a->from, 0, sources), unrolled),
             weft_as_packets(weft_unrolled(weft_strided(a->packets, a->inbox, sources), unrolled), a->flag, 0)};
  return l;
}

WEFT_BOUNDED_KERNEL(copy_to_all, 512, path_args, a) {
  lists l = lists_of(&a, 1, true);
  weft_operands from = weft_buffer(a.from[0]), only = weft_buffer(a.to[0]);
  weft_operands inbox = weft_as_packets(weft_buffer(a.packets), a.flag, 0);
  if (!a.packets && a.targets == 1) weft_copy(weft_grid(), weft_streamed(only), from, a.bytes, NULL);
  else if (!a.packets) weft_copy(weft_grid(), l.to, from, a.bytes, NULL);
  else if (!weft_copy(weft_grid(), inbox, from, a.bytes, a.watch)) return;
  else if (a.targets == 1) weft_copy(weft_grid(), only, inbox, a.bytes, a.watch);
  else weft_copy(weft_grid(), l.to, inbox, a.bytes, a.watch);
}

WEFT_INLINE void copy_slices(const path_args *a, lists l) {
  weft_operands to = weft_without_own(l.to, a->own);
  if (!a->packets) weft_copy_each(weft_grid(), to, l.from, a->bytes, a->total, NULL);
  else if (weft_copy_each(weft_grid(), weft_without_own(l.inboxes, a->own), l.from, a->bytes, a->total, a->watch))
    weft_copy_each(weft_grid(), to, l.inboxes, a->bytes, a->total, a->watch);
}

WEFT_BOUNDED_KERNEL(copy_pairwise, 512, path_args, a) {
  if (a.sources == 2) copy_slices(&a, lists_of(&a, 2, true));
  else copy_slices(&a, lists_of(&a, a.sources, false));
}

/* No barrier parts the two calls, so a sum in place is right only if a thread keeps to its own units. */
WEFT_INLINE void combine(const path_args *a, lists l, bool common) {
  weft_weights weights = {common ? NULL : a->weights.factors, a->weights.divisor};
  weft_group grid = weft_grid();
  if (!a->packets) weft_combine_as(grid, l.to, l.from, a->bytes, a->how, weights, common, NULL);
  else if (weft_copy_each(grid, weft_without_own(l.inboxes, a->own), l.from, a->bytes, a->total, a->watch))
    weft_combine_as(grid, l.to, weft_with_own(l.inboxes, a->own, a->from[a->own]), a->bytes, a->how, weights, common,
                    a->watch);
}

WEFT_BOUNDED_KERNEL(sum_sources, 512, path_args, a) {
  if (a.sources == 2) combine(&a, lists_of(&a, 2, true), true);
  else if (a.sources == 8) combine(&a, lists_of(&a, 8, true), true);
  else combine(&a, lists_of(&a, a.sources, false), true);
}

WEFT_BOUNDED_KERNEL(reduce_sources, 512, path_args, a) { combine(&a, lists_of(&a, a.sources, false), false); }
