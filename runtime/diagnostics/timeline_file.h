/* A timeline's file: an array of JSON in the Trace Event Format, which any number of ranks add to under a lock.
 * It can be opened while the job runs, or after it has been killed. */
#pragma once

#include "runtime/base/support.h"

/* Makes the file if it is missing or empty, mends one that is cut short, and refuses any other. `origin_ns` is the time
 * of day from which its events count. */
weft_status weft_timeline_file_open(const char *path, int *fd, int64_t *origin_ns);

/* Each of the events starts with a comma and a line break, and has no other break. There is at least one. */
weft_status weft_timeline_file_add(int fd, const char *events, size_t bytes);
