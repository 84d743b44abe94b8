#include "runtime/diagnostics/timeline_events.h"

#include <inttypes.h>
#include <weft/handles.h>

#include "runtime/diagnostics/report.h"

static double microseconds(int64_t ns) { return (double)ns / 1e3; }

static void begin_event(const weft_event_writer *w, char phase, const char *name) {
  fprintf(w->out, ",\n{\"ph\":\"%c\",\"pid\":%u,\"name\":", phase, w->process);
  weft_json_text(w->out, name);
}

void weft_events_introduce(weft_event_writer *w, const weft_status_page *page) {
  const weft_identity *identities = weft_status_page_identities(page), *me = &identities[page->rank];
  char name[192];
  w->process = identities->mark % (INT32_MAX / 2) + 1 + page->rank; /* so that ranks sort in their order */
  snprintf(name, sizeof name, "rank %d of comm %08x: %s, process %d, device %d", page->rank, identities->mark, me->host,
           me->pid, me->device);
  begin_event(w, 'M', "process_name");
  fputs(",\"args\":{\"name\":", w->out);
  weft_json_text(w->out, name);
  fputs("}}", w->out);
}

static void name_request(const weft_slice *slice, char *name, size_t capacity) {
  int kind = slice->kind, transfer = kind & WEFT_REQUEST_TRANSFER;
  const char *first = transfer == WEFT_REQUEST_PUT       ? " put"
                      : transfer == WEFT_REQUEST_GET     ? " get"
                      : transfer == WEFT_REQUEST_PACKETS ? " packets"
                      : transfer == WEFT_REQUEST_ADD     ? " add"
                                                         : "";
  snprintf(name, capacity, "proxy, rank %d:%s%s%s", slice->peer, first, kind & WEFT_REQUEST_SIGNAL ? " signal" : "",
           kind & WEFT_REQUEST_FLUSH ? " flush" : "");
}

/* Waits and requests overlap without nesting, so each is a pair of asynchronous events, which the viewer stacks. */
static void write_pair(weft_event_writer *w, const weft_slice *slice, int64_t shift_ns) {
  bool wait = slice->track == WEFT_TRACK_WAITS;
  char name[96];
  if (wait) snprintf(name, sizeof name, "wait for rank %d %s", slice->peer, weft_awaited_name(slice->kind));
  else name_request(slice, name, sizeof name);
  for (int end = 0; end < 2; end++) {
    begin_event(w, end ? 'e' : 'b', name);
    fprintf(w->out, ",\"cat\":\"%s\",\"id2\":{\"local\":\"%#" PRIx64 "\"},\"ts\":%.3f", wait ? "wait" : "proxy",
            w->slices, microseconds((end ? slice->end_ns : slice->start_ns) + shift_ns));
    if (end) fputs("}", w->out);
    else if (wait) fprintf(w->out, ",\"args\":{\"block\":%u,\"thread\":%d}}", slice->source, slice->thread);
    else fprintf(w->out, ",\"args\":{\"channel\":%u,\"bytes\":%" PRIu64 "}}", slice->source, slice->bytes);
  }
}

void weft_events_write(weft_event_writer *w, const weft_slice *slice, int64_t shift_ns) {
  w->slices++;
  if (slice->track != WEFT_TRACK_CALLS) return write_pair(w, slice, shift_ns);
  begin_event(w, 'X', slice->name);
  fprintf(w->out, ",\"cat\":\"call\",\"tid\":%d,\"ts\":%.3f,\"dur\":%.3f}", slice->thread,
          microseconds(slice->start_ns + shift_ns), microseconds(slice->end_ns - slice->start_ns));
}

void weft_events_mark_loss(const weft_event_writer *w, uint64_t slices, int64_t at_ns) {
  begin_event(w, 'i', "events lost");
  fprintf(w->out, ",\"s\":\"p\",\"ts\":%.3f,\"args\":{\"count\":%" PRIu64 "}}", microseconds(at_ns), slices);
}
