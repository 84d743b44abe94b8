/* A rank's slices as events of the Trace Event Format. Each event starts with a comma. */
#pragma once

#include <stdio.h>

#include "runtime/diagnostics/status_page.h"
#include "runtime/diagnostics/timeline.h"

/* The viewer shows each rank of each comm as a process. */
typedef struct weft_event_writer {
  FILE *out;
  uint32_t process;
  uint64_t slices; /* so far */
} weft_event_writer;

/* Numbers the process, and gives it its name. */
void weft_events_introduce(weft_event_writer *writer, const weft_status_page *page);

/* `shift_ns` takes the slice's times to the file's. */
void weft_events_write(weft_event_writer *writer, const weft_slice *slice, int64_t shift_ns);

void weft_events_mark_loss(const weft_event_writer *writer, uint64_t slices, int64_t at_ns);
