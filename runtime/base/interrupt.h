/* What a host wait does so that <weft/interrupt.h> can end it. */
#pragma once

#include <weft/interrupt.h>

#include "runtime/base/process.h"

/* For each look that finds a wait not yet over. WEFT_ABORTED if the program wants it to end. */
weft_status weft_interrupt_check(void);

/* Goes ahead of a wait that nothing can end, and polls in its place if this thread may be interrupted. */
#define WEFT_POLL_WHILE(busy) \
  for (int64_t since_ns = weft_now_ns(); weft_is_interruptible() && (busy);) WEFT_TRY(weft_interrupt_rest(since_ns))
bool weft_is_interruptible(void);
weft_status weft_interrupt_rest(int64_t since_ns);
