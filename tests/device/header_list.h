/* The public headers, laid out as a user has them. */
#pragma once

#include <stdbool.h>

/* Makes a folder that holds weft/, and nothing else, for the one include path. */
const char *include_path(void);

/* Calls `check` with a source that includes only one header, for each header that kernels use, and for the host's
 * too if `host`. The parts of target.h and target_math.h that are for one target are left out. */
void for_each_header(bool host, void (*check)(const char *source));
