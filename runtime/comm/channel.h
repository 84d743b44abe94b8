/* Channels, as the rest of the runtime sees them. */
#pragma once

#include "runtime/state/comm.h"

/* For a memory channel with atomics: lets a kernel that fails find the count that its signals add to. */
weft_status weft_channel_watch(weft_comm *comm, const weft_channel *channel);
