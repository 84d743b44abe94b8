/* The waits on the timeline that WEFT_TRACE asks for. Only the slow part of the wait routine knows of it. */
#pragma once

#include <weft/device/pack.h>
#include <weft/watch.h>

/* Code that is compiled with this turns slow at once, and so shows every wait that its first looks do not end. */
#ifdef WEFT_TRACE_EVERY_WAIT
#undef WEFT_SPINS
#define WEFT_SPINS 1
#endif

/* Notes a wait that has lasted from `waited_ms` before `mark`, the low half of a time, until now. */
WEFT_INLINE void weft_trace_wait(const weft_watch *watch, weft_wait_kind kind, int peer, uint32_t waited_ms,
                                 uint32_t mark) {
  weft_tracer *tracer = watch->tracer;
  if (!tracer) return;
  /* Lanes that waited together for the same thing read the same time, and one speaks for them all. */
  uint64_t now = weft_ticks();
  uint32_t what = (uint32_t)peer << 16 | kind, warp = weft_block_index() * 32 + weft_thread_index() / weft_warp_size();
  uint64_t sign = weft_pack8((uint32_t)now + warp, what);
  if (weft_exchange(&tracer->signs[(warp * 31 + peer) % WEFT_TRACE_SIGNS], sign) == sign) return;

  uint32_t ticket = (uint32_t)weft_fetch_add(&tracer->tickets, 1), flag = weft_packet_flag(ticket);
  weft_packet16 *to = (weft_packet16 *)tracer->waits[ticket % WEFT_TRACE_WAITS].packets;
  weft_packet16_write(&to[0], now, flag);
  weft_packet16_write(&to[1], weft_pack8((uint32_t)now - mark, waited_ms), flag);
  weft_packet16_write(&to[2], weft_pack8(what | weft_thread_index() << 6, weft_block_index()), flag);
}
