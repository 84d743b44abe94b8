/* For a user's algorithm that is chosen and timed, but whose results no one looks at. */
#pragma once

#include <weft/gpu.h>

WEFT_API const weft_kernel do_nothing;
