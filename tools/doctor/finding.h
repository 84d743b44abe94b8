/* What a check of `weft doctor` finds, and how the measurements between pairs of ranks are judged. */
#pragma once

#include <weft/handles.h>

typedef enum level { NOTHING, FINE, NOTE, WARNING, FAILURE, LEVELS } level;

typedef struct finding {
  level level;
  char text[1024], remedy[320];
} finding;

/* `remedy` says what to do, and is NULL only if all is fine. */
finding find(level how, const char *remedy, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* From one rank to another. */
typedef struct pair {
  float gbps; /* gigabytes a second */
  weft_transport transport;
  uint64_t wrong_words;
} pair;

/* `pairs` go by sender, and then by receiver. The first is about every pair's data. */
finding judge_stores(const pair *pairs, int ranks);
finding judge_rates(const pair *pairs, int ranks, weft_transport transport);
