/* Saving to a tuning table. The old text is edited, not made again, so its comments and layout stay. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <weft/support.h>

#include "algorithms/collectives/tuning/tuning.h"

typedef struct editor {
  FILE *out;
  const char *copied; /* how far the old text has been dealt with */
  tuning_results results;
  uint32_t written; /* the collectives whose results are out */
} editor;

/* The old text may lack its last break. */
static void copy_lines(editor *e, const char *end) {
  if (end == e->copied) return;
  fwrite(e->copied, 1, end - e->copied, e->out);
  if (!strchr("\r\n", end[-1])) fputc('\n', e->out);
  e->copied = end;
}

static void write_entry(const editor *e, const tuning_entry *entry) {
  if (entry->from < entry->to) fprintf(e->out, "%s\n", weft_tuning_entry_text(entry).text);
}

static void write_results(editor *e, uint32_t collectives) {
  for (const tuning_entry *entry = e->results.entries; entry < e->results.entries + e->results.count; entry++)
    if ((collectives & ~e->written) >> entry->collective & 1) write_entry(e, entry);
  e->written |= collectives;
}

static void displace_line(editor *e, const tuning_line *line) {
  tuning_entry left[2];
  if (!line->has_entry || !weft_tuning_entry_displace(&line->entry, e->results, left)) return;
  copy_lines(e, line->start);
  const char *comment = memchr(line->start, '#', line->end - line->start);
  e->copied = comment ? comment : line->end;
  copy_lines(e, line->end);
  write_entry(e, &left[0]);
  write_results(e, 1U << line->entry.collective);
  write_entry(e, &left[1]);
}

/* The version is the first that can hold the entries, so that as many releases as possible read the table. */
static void write_heading(editor *e, const tuning_table *old) {
  int version = e->results.count ? weft_tuning_entry_version(e->results.entries) : 1;
  for (int i = 0; i < old->count; i++) version = MAX(version, weft_tuning_entry_version(&old->lines[i].entry));
  if (!old->text) {
    fprintf(e->out, TUNING_HEADING "%d\n", version);
  } else if (version != old->version) {
    fprintf(e->out, "%.*s%d", (int)(old->version_start - old->text), old->text, version);
    e->copied = old->version_end;
  }
}

static void write_table(FILE *out, const tuning_table *old, const tuning_topology *topology, tuning_results results) {
  editor e = {out, old->text ?: "", results};
  write_heading(&e, old);
  const char *text_end = strchr(e.copied, '\0'), *section_end = NULL;
  for (int i = 0; i < old->count; i++) {
    if (!weft_same_topology(&old->lines[i].topology, topology)) continue;
    displace_line(&e, &old->lines[i]);
    section_end = old->lines[i].end;
  }
  copy_lines(&e, section_end ? section_end : text_end);
  if (!section_end)
    fprintf(out, "\n%s\n# collective     from     to  algorithm        blocks threads\n",
            weft_topology_text(topology).text);
  write_results(&e, ~0U);
  copy_lines(&e, text_end);
}

static weft_status cannot_save(const char *path) {
  return WEFT_ERROR(WEFT_SYSTEM, "cannot save the tuning table %s: %m", path);
}

/* `like` is the file that is to be replaced, or NULL. */
static weft_status replace_file(const char *path, const struct stat *like, const tuning_table *old,
                                const tuning_topology *topology, tuning_results results) {
  char draft[PATH_MAX + 32];
  snprintf(draft, sizeof draft, "%s.%d.%ld", path, getpid(), (long)time(NULL));
  FILE *out = fopen(draft, "wxe");
  if (!out) return cannot_save(path);
  bool valid = !like || !fchmod(fileno(out), like->st_mode & ALLPERMS);
  write_table(out, old, topology, results);
  valid = valid && !fflush(out) && !ferror(out) && !fsync(fileno(out));
  valid = !fclose(out) && valid && !(results.count ? rename(draft, path) : unlink(draft));
  if (valid) return WEFT_OK;
  weft_status status = cannot_save(path);
  unlink(draft);
  return status;
}

static weft_status save_locked(const weft_coll *coll, const char *path, tuning_results results) {
  tuning_topology topology = weft_tuning_topology(coll);
  struct stat file;
  bool exists = !lstat(path, &file);
  if (!exists && errno != ENOENT) return cannot_save(path);
  WEFT_REQUIRE(!exists || S_ISREG(file.st_mode), "%s is no ordinary file; save the tuning table elsewhere", path);
  if (exists && access(path, W_OK)) return cannot_save(path);
  tuning_table old = {0};
  weft_status status = exists && file.st_size ? weft_tuning_read(path, &old) : WEFT_OK;
  if (status == WEFT_OK) status = weft_tuning_check(coll, &old);
  if (status == WEFT_OK) status = replace_file(path, exists ? &file : NULL, &old, &topology, results);
  else weft_set_last_error("%s. The file is left as it is: mend it, or save elsewhere", weft_last_error());
  weft_tuning_free(&old);
  return status;
}

weft_status weft_tuning_save(const weft_coll *coll, const char *given, tuning_results results) {
  WEFT_REQUIRE(*given && strlen(given) < PATH_MAX, "the tuning table's path is empty or too long");
  char target[PATH_MAX], copy[PATH_MAX];
  const char *path = realpath(given, target) ? target : given; /* a symbolic link stays one */
  snprintf(copy, sizeof copy, "%s", path);
  int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return cannot_save(given);
  flock(folder, LOCK_EX); /* jobs that save at once take turns, if the file system has locks */
  weft_status status = save_locked(coll, path, results);
  close(folder);
  return status;
}
