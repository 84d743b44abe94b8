#include "tests/collectives/tuning_kernels.h"

#include <weft/device/target.h>
#include <weft/task.h>

WEFT_KERNEL(do_nothing, weft_task, task) { (void)task; }
