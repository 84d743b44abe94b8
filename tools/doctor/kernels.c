#include "tools/doctor/kernels.h"

#include <weft/device/channel.h>

WEFT_KERNEL(put_half, link_args, args) {
  size_t share = (args.bytes / weft_grid_blocks() + 127) / 128 * 128, from = weft_block_index() * share;
  if (from >= args.bytes) return;
  weft_put(weft_block(), &args.channel, args.bytes + from, from, share < args.bytes - from ? share : args.bytes - from);
}

WEFT_KERNEL(announce_half, link_args, args) {
  weft_signal(weft_block(), &args.channel);
  weft_flush(weft_block(), &args.channel);
}

WEFT_KERNEL(await_half, link_args, args) { weft_wait(weft_block(), &args.channel); }
