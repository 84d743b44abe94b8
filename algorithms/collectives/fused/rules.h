/* How a call with an epilogue is to run: its schedule, its grid, and the rows of each launch. */
#pragma once

#include <weft/algorithm.h>
#include <weft/epilogue.h>

enum { SCHEDULES = WEFT_ROWS_UNFUSED + 1 };

struct weft_epilogue {
  weft_coll *coll;
  int number;
  weft_type type;
  size_t extra_bytes;
  const weft_algorithm *algorithms[SCHEDULES]; /* in the table, by schedule; NULL if it cannot serve */
  const weft_algorithm *exact[SCHEDULES];      /* the same, of its exact kernels */
};

/* NULL for what is not a weft_row_schedule. */
const char *weft_schedule_name(int schedule);

/* Of the buffer between the two launches of an unfused call. */
size_t weft_sums_bytes(const weft_site *site);

typedef struct row_launches {
  weft_row_schedule schedule;
  int blocks, threads;
  size_t launch_rows; /* the last launch may have fewer */
} row_launches;

/* From what all ranks know alike. Across domains the options are the allreduce's, and play no part. */
weft_status weft_rows_choose(const weft_epilogue *epilogue, size_t rows, size_t row_bytes,
                             const weft_call_options *options, row_launches *launches);

/* The entry whose kernel runs this rank's launches: an exact one if there is one, and the call suits it. */
const weft_algorithm *weft_rows_algorithm(const weft_epilogue *epilogue, const weft_rows_call *call,
                                          row_launches launches);

/* The functions of an epilogue's entries in the table. Their extra arguments are the rest of a weft_rows_task. */
extern const weft_algorithm weft_epilogue_rules;
