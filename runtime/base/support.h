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

/* Makes text valid UTF-8: a last character that has been cut goes, and any other stray byte becomes a question mark.
 * Returns the length. */
size_t weft_text_mend(char *text);

/* Writes a string of JSON, with its quotes, mended likewise. */
void weft_json_text(FILE *out, const char *text);

/* Refuses a wrong WEFT_LOG, which weft_log itself has no way to report. The first call logs unknown WEFT_ variables. */
weft_status weft_settings_check(void);

/* Whether a binding wants this thread to stop waiting at a rendezvous. */
bool weft_gives_up(void);
