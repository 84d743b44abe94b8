#include "tests/bench/overhead_kernels.h"

#include <weft/device/target.h>

WEFT_KERNEL(do_nothing, int, unused) { (void)unused; }
