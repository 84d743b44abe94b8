/* <weft/support.h>, and the part of it that only the runtime needs. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/support.h>

enum { WEFT_MESSAGE_BYTES = 1024 };

/* Whether a call has failed for want of memory on this machine, which is no peer's fault. */
static inline bool weft_is_shortage(int code) { return code == ENOMEM || code == ENOBUFS; }

/* In ascending order. */
void weft_sort(double *values, int count);

/* "rank 3", or "ranks 1, 4-7". */
void weft_list_ranks(const bool *listed, int ranks, char *text, size_t capacity);

/* Writes a string of JSON, with its quotes. */
void weft_json_text(FILE *out, const char *text);

/* Refuses a wrong WEFT_LOG, which weft_log itself has no way to report. */
weft_status weft_log_check(void);
