#include "tools/cli/pattern.h"

#include <weft/device/group.h>

WEFT_KERNEL(write_pattern, pattern_args, args) {
  weft_group grid = weft_grid();
  uint32_t phase = grid.index;
  for (size_t i = grid.index; i < args.count; i += grid.size, phase += grid.size) {
    uint64_t bits = args.pattern[phase %= args.period];
    if (args.element_bytes == 1) ((uint8_t *)args.buffer)[i] = (uint8_t)bits;
    else if (args.element_bytes == 2) ((uint16_t *)args.buffer)[i] = (uint16_t)bits;
    else if (args.element_bytes == 4) ((uint32_t *)args.buffer)[i] = (uint32_t)bits;
    else ((uint64_t *)args.buffer)[i] = bits;
  }
}

WEFT_KERNEL(compare_pattern, pattern_args, args) {
  weft_group grid = weft_grid();
  uint32_t phase = grid.index;
  uint64_t wrong = 0;
  for (size_t i = grid.index; i < args.count; i += grid.size, phase += grid.size) {
    uint64_t bits = args.pattern[phase %= args.period];
    if (args.element_bytes == 1) wrong += ((uint8_t *)args.buffer)[i] != (uint8_t)bits;
    else if (args.element_bytes == 2) wrong += ((uint16_t *)args.buffer)[i] != (uint16_t)bits;
    else if (args.element_bytes == 4) wrong += ((uint32_t *)args.buffer)[i] != (uint32_t)bits;
    else wrong += ((uint64_t *)args.buffer)[i] != bits;
  }
  if (wrong) weft_fetch_add(args.wrong, wrong);
}
