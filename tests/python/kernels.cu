/* Kernels that use each kind of handle, and an algorithm with an extra argument. */
#include <weft/collectives/steps.h>
#include <weft/device/barrier.h>
#include <weft/device/channel.h>
#include <weft/device/flags.h>
#include <weft/device/switch.h>

struct swap_args {
  uint8_t bytes; /* so that padding follows */
  weft_channel peer;
};

WEFT_KERNEL(swap, swap_args, args) {
  weft_put_signal_flush(weft_block(), &args.peer, args.bytes, 0, args.bytes);
  weft_wait(weft_block(), &args.peer);
}

struct peek_args {
  weft_view window;
  weft_barrier barrier;
  weft_flags flags;
  int64_t *out;
};

WEFT_KERNEL(peek, peek_args, args) {
  weft_group block = weft_block();
  int peer = 1 - args.window.rank;
  if (!weft_barrier_sync(block, &args.barrier, 1)) return;
  if (block.index == 0) *args.out = *(int64_t *)weft_pointer(&args.window, peer, 0);
  weft_flag_set(block, &args.flags, peer, 1, 42);
  weft_flag_wait(block, &args.flags, 1, 42, peer);
}

WEFT_KERNEL(spread, weft_switch, channel) { weft_switch_put(weft_block(), &channel, 16, 0, 16); }

typedef weft_fifo *fifo_pointer;

WEFT_KERNEL(push, fifo_pointer, fifo) {
  weft_request request = {1, ~(uint64_t)0, 3, weft_thread_index(), 5, 6};
  uint64_t ticket;
  if (weft_fifo_push(fifo, request, &ticket)) weft_fifo_await(fifo, ticket);
}

struct add_args {
  weft_task task;
  int32_t addend;
};

/* No real allreduce, so that a test can tell it from the built-in ones. */
WEFT_KERNEL(add, add_args, args) {
  weft_turn turn = weft_turn_enter(&args.task);
  weft_group movers = weft_grid_movers();
  for (size_t i = movers.index; !weft_is_steward() && i < args.task.bytes / 4; i += movers.size)
    ((int32_t *)args.task.out)[i] = ((const int32_t *)args.task.in)[i] + args.addend;
  weft_turn_leave(turn, true);
}
