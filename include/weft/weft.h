/* The runtime's host API. Collectives are in <weft/coll.h>, and the device library in <weft/device/...>. */
#pragma once

#include <weft/bootstrap.h>
#include <weft/comm.h>
#include <weft/elastic.h>
#include <weft/gpu.h>
#include <weft/journal.h>
#include <weft/memory.h>
#include <weft/port.h>
#include <weft/proxy.h>
#include <weft/registration.h>
#include <weft/status.h>
#include <weft/trace.h>
#include <weft/types.h>
#include <weft/window.h>
