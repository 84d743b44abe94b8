#include "runtime/diagnostics/timeline_file.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/process.h"

static const char head[] = "[\n{\"ph\":\"M\",\"pid\":0,\"name\":\"weft_timeline\",\"args\":{\"origin_ns\":\"";
static const char tail[] = "\n]\n";

enum { HEAD_BYTES = sizeof head - 1, TAIL_BYTES = sizeof tail - 1, LOCK_PATIENCE_MS = 5000 };

/* A kill can cut a write short, but only where a page of the file ends. */
enum { PAGE = 4096 };

/* A rank that is stopped while it writes must not hold up the others' teardown for ever. */
static weft_status lock(int fd) {
  for (int64_t end = weft_deadline(LOCK_PATIENCE_MS); flock(fd, LOCK_EX | LOCK_NB); usleep(1000)) {
    WEFT_ENSURE(errno == EWOULDBLOCK, "lock the file of WEFT_TRACE");
    if (weft_now_ms() >= end)
      return WEFT_ERROR(WEFT_TIMEOUT,
                        "another process keeps the file of WEFT_TRACE locked; continue or end it if it is stopped");
  }
  return WEFT_OK;
}

static bool write_at(int fd, const char *text, size_t bytes, off_t at) {
  for (ssize_t done; bytes; text += done, bytes -= done, at += done)
    if ((done = pwrite(fd, text, bytes, at)) <= 0) return false;
  return true;
}

/* The offset after the last whole event: 0 if there is none, and -1 if the file ends in something else. Each event
 * has a line of its own, so only what follows the last break can be a part of one. */
static off_t end_of_events(int fd, off_t size) {
  char page[PAGE];
  bool in_last_line = true;
  for (off_t end = size, start; end > 0; end = start) {
    start = MAX(0, end - PAGE);
    if (pread(fd, page, end - start, start) != end - start) return -1;
    for (off_t at = end; at > start; at--) {
      char last = page[at - 1 - start];
      in_last_line &= last != '\n';
      if (!in_last_line && !strchr("\n ,]", last)) return last == '}' ? at : at == 1 ? 0 : -1;
    }
  }
  return 0;
}

/* Drops what a writer that died has left unfinished, and gives the offset of the tail. */
static weft_status restore_tail(int fd, off_t *at) {
  char start[HEAD_BYTES];
  struct stat file;
  WEFT_ENSURE(!fstat(fd, &file), "read the file of WEFT_TRACE");
  ssize_t known = MIN(file.st_size, HEAD_BYTES);
  bool ours = S_ISREG(file.st_mode) && pread(fd, start, known, 0) == known && !memcmp(start, head, known);
  *at = ours ? end_of_events(fd, file.st_size) : -1;
  WEFT_REQUIRE(*at >= 0, "the file of WEFT_TRACE is something other than a timeline; name a new file");
  if (!*at) {
    char first[HEAD_BYTES + 32];
    *at = snprintf(first, sizeof first, "%s%" PRId64 "\"}}", head, weft_time_of_day_ns());
    WEFT_ENSURE(write_at(fd, first, *at, 0), "write the file of WEFT_TRACE");
  }
  WEFT_ENSURE(
      (file.st_size <= *at + TAIL_BYTES || !ftruncate(fd, *at + TAIL_BYTES)) && write_at(fd, tail, TAIL_BYTES, *at),
      "write the file of WEFT_TRACE");
  return WEFT_OK;
}

static weft_status read_origin(int fd, int64_t *origin_ns) {
  char digits[24] = "";
  WEFT_TRY(restore_tail(fd, &(off_t){0}));
  WEFT_ENSURE(pread(fd, digits, sizeof digits - 1, HEAD_BYTES) > 0, "read the file of WEFT_TRACE");
  *origin_ns = strtoll(digits, NULL, 10);
  return WEFT_OK;
}

weft_status weft_timeline_file_open(const char *path, int *opened, int64_t *origin_ns) {
  int fd = weft_fd_open_file(path);
  if (fd < 0) return WEFT_ERROR(WEFT_INVALID, "cannot open %s, which WEFT_TRACE names: %m", path);
  weft_status status = lock(fd);
  if (status == WEFT_OK) status = read_origin(fd, origin_ns);
  flock(fd, LOCK_UN);
  if (status == WEFT_OK) return *opened = fd, WEFT_OK;
  weft_fd_close(fd);
  return WEFT_ERROR(status, "%s: %s", path, weft_last_error());
}

/* Places the events in `room`, which is blank and goes to the offset `at`, so that none spans two pages. Returns the
 * bytes that they take. With no room it only counts. */
static size_t lay_out(const char *events, size_t bytes, off_t at, char *room) {
  size_t used = 0;
  for (const char *event = events, *end = events + bytes, *next; event < end; event = next) {
    next = memmem(event + 1, end - event - 1, ",\n", 2) ?: end;
    size_t length = next - event, left = PAGE - (at + used) % PAGE;
    if (length > left) used += left;
    if (room) memcpy(room + used, event, length);
    used += length;
  }
  return used;
}

/* The file grows by blanks, the bracket moves to their end, and the events fill them. So wherever a kill falls, the
 * file lacks at most that bracket, which the format allows. If the disk has no room, it is put back as it was. */
static weft_status replace_tail(int fd, const char *events, size_t bytes) {
  off_t at;
  WEFT_TRY(restore_tail(fd, &at));
  size_t used = lay_out(events, bytes, at, NULL);
  WEFT_SCOPED char *room = malloc(used + 1);
  WEFT_ENSURE(room, "write a timeline");
  memset(room, ' ', used);
  if (!write_at(fd, room, used, at + TAIL_BYTES)) {
    WEFT_TRY(restore_tail(fd, &at));
    return WEFT_ERROR(WEFT_EXHAUSTED, "the file of WEFT_TRACE has no room for %zu more bytes", used);
  }
  lay_out(events, bytes, at, room);
  WEFT_ENSURE(write_at(fd, "\n  ", TAIL_BYTES, at) && write_at(fd, tail, TAIL_BYTES, at + (off_t)used) &&
                  write_at(fd, room, used, at),
              "write the file of WEFT_TRACE");
  return WEFT_OK;
}

weft_status weft_timeline_file_add(int fd, const char *events, size_t bytes) {
  WEFT_TRY(lock(fd));
  weft_status status = replace_tail(fd, events, bytes);
  flock(fd, LOCK_UN);
  return status;
}
