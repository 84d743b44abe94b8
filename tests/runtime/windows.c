#include "tests/runtime/windows.h"

#include <dirent.h>
#include <string.h>

void check_window(rank *r, const weft_window *window) {
  for (int peer = 0; peer < r->count; peer++) {
    weft_span span = weft_window_span(window, peer);
    EXPECT(!!span.base == (weft_comm_domain(r->comm, peer) == weft_comm_domain(r->comm, r->index)));
    if (span.base) upload(r, span.base + 8L * r->index, &(uint64_t){r->index + 1}, 8);
  }
  meet(r);
  for (int peer = 0; peer < r->count; peer++)
    if (weft_window_span(window, peer).base)
      EXPECT(word_at(r, (char *)weft_window_local(window) + 8L * peer) == peer + 1U);
  meet(r);
}

void join_on_a_device(rank *r) {
  int devices;
  OK(weft_device_count(&devices));
  OK(weft_device_set(r->index % devices));
  if (!r->stream) OK(weft_stream_create(&r->stream));
  OK(weft_comm_create(&r->options, &r->comm));
}

static int entries_in(const char *path) {
  DIR *folder = opendir(path);
  int count = 0;
  EXPECT(folder);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

usage usage_now(rank *r) {
  meet(r);
  sleep_ms(200);                                               /* for the thread of a rendezvous to end */
  static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER; /* to count takes a descriptor */
  pthread_mutex_lock(&counting);
  usage now = {entries_in("/proc/self/fd"), entries_in("/proc/self/task"), shared_mappings()};
  pthread_mutex_unlock(&counting);
  meet(r);
  return now;
}

void expect_usage(rank *r, usage before) {
  usage after = usage_now(r);
  EXPECT_THAT(!memcmp(&before, &after, sizeof after),
              "descriptors went from %d to %d, threads from %d to %d, mappings from %d to %d", before.descriptors,
              after.descriptors, before.threads, after.threads, before.shared_mappings, after.shared_mappings);
}
