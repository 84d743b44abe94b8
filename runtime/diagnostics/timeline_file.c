#include "runtime/diagnostics/timeline_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runtime/base/process.h"

static const char head[] = "[\n{\"ph\":\"M\",\"pid\":0,\"name\":\"weft_timeline\",\"args\":{\"origin_ns\":\"";
static const char tail[] = "\n]\n";

enum { HEAD_BYTES = sizeof head - 1, TAIL_BYTES = sizeof tail - 1, LOCK_PATIENCE_MS = 5000 };

/* A rank that is stopped while it writes must not hold up the others' teardown for ever. */
static weft_status lock(int fd) {
  for (int64_t end = weft_deadline(LOCK_PATIENCE_MS); flock(fd, LOCK_EX | LOCK_NB); usleep(1000))
    WEFT_ENSURE(errno == EWOULDBLOCK && weft_now_ms() < end, "lock the file of WEFT_TRACE");
  return WEFT_OK;
}

/* The offset of the tail, or -1 if the file does not end in one. */
static off_t find_tail(int fd) {
  char found[TAIL_BYTES];
  off_t at = lseek(fd, 0, SEEK_END) - TAIL_BYTES;
  return pread(fd, found, TAIL_BYTES, at) == TAIL_BYTES && !memcmp(found, tail, TAIL_BYTES) ? at : -1;
}

static weft_status start_or_check(const char *path, int fd, int64_t *origin_ns) {
  char start[HEAD_BYTES + 24] = "";
  if (lseek(fd, 0, SEEK_END) == 0)
    WEFT_ENSURE(dprintf(fd, "%s%" PRId64 "\"}}%s", head, weft_time_of_day_ns(), tail) > 0,
                "write the file of WEFT_TRACE");
  WEFT_REQUIRE(pread(fd, start, sizeof start - 1, 0) > 0 && !memcmp(start, head, HEAD_BYTES) && find_tail(fd) >= 0,
               "WEFT_TRACE names %s, which holds something other than a whole timeline; name a new file", path);
  *origin_ns = strtoll(start + HEAD_BYTES, NULL, 10);
  return WEFT_OK;
}

weft_status weft_timeline_file_open(const char *path, int *opened, int64_t *origin_ns) {
  int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (fd < 0) return WEFT_ERROR(WEFT_INVALID, "cannot open %s, which WEFT_TRACE names: %m", path);
  weft_status status = lock(fd);
  if (status == WEFT_OK) status = start_or_check(path, fd, origin_ns);
  flock(fd, LOCK_UN);
  if (status == WEFT_OK) *opened = fd;
  else close(fd);
  return status;
}

/* If the disk has no room for all, the file is put back as it was. */
static weft_status replace_tail(int fd, const char *events, size_t bytes) {
  off_t at = find_tail(fd);
  WEFT_REQUIRE(at >= 0, "the file of WEFT_TRACE is no longer a whole timeline");
  const struct iovec parts[] = {{(void *)events, bytes}, {(void *)tail, TAIL_BYTES}};
  if (pwritev(fd, parts, 2, at) == (ssize_t)(bytes + TAIL_BYTES)) return WEFT_OK;
  WEFT_ENSURE(!ftruncate(fd, at) && pwrite(fd, tail, TAIL_BYTES, at) == TAIL_BYTES, "write the file of WEFT_TRACE");
  return WEFT_ERROR(WEFT_EXHAUSTED, "the file of WEFT_TRACE has no room for %zu more bytes", bytes);
}

weft_status weft_timeline_file_add(int fd, const char *events, size_t bytes) {
  WEFT_TRY(lock(fd));
  weft_status status = replace_tail(fd, events, bytes);
  flock(fd, LOCK_UN);
  return status;
}
