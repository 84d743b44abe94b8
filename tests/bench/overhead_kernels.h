#pragma once

#include <weft/gpu.h>

/* Its argument is an int. */
WEFT_API const weft_kernel do_nothing;
