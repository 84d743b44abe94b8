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

/* Sets the last error to "cannot `what`: " and errno's text. Never returns WEFT_OK. */
weft_status weft_system_error(const char *what);

/* Returns from the calling function, with errno's error, unless `condition` holds. */
#define WEFT_ENSURE(condition, what)                               \
  do {                                                             \
    if (!(condition)) return weft_not_ok(weft_system_error(what)); \
  } while (0)

/* Spells out for compilers and analysers that an error made elsewhere is one. */
static inline weft_status weft_not_ok(weft_status status) { return status == WEFT_OK ? WEFT_SYSTEM : status; }

/* Frees a heap variable when it goes out of scope. */
#define WEFT_SCOPED __attribute__((cleanup(weft_free_scoped)))
static inline void weft_free_scoped(void *variable) { free(*(void **)variable); }

/* In ascending order. */
void weft_sort(double *values, int count);

/* "rank 3", or "ranks 1, 4-7". */
void weft_list_ranks(const bool *listed, int ranks, char *text, size_t capacity);

/* Writes a string of JSON, with its quotes. */
void weft_json_text(FILE *out, const char *text);

/* Refuses a wrong WEFT_LOG, which weft_log itself has no way to report. */
weft_status weft_log_check(void);
