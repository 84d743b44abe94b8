/* The format of a tuning table, which docs/tuning.md describes. */
#include "algorithms/collectives/tuning/table.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/measure.h>
#include <weft/support.h>

enum { MOST_WORDS = 12, ENTRY_FIELDS = 6, MOST_OF_A_GRID = 1024, LATEST_VERSION = 2 };

static const char *const link_words[] = {
    [WEFT_LINK_LOCAL] = "local", [WEFT_LINK_FABRIC] = "fabric", [WEFT_LINK_PEER] = "peer", [WEFT_LINK_HOST] = "host"};
static const char *const launch_words[] = {[TUNING_CAPTURED] = "captured", [TUNING_EAGER] = "eager"};
static const char users_mark[] = "user:", left_to_model[] = "-", no_limit[] = "max";

tuning_text weft_topology_text(const tuning_topology *t) {
  tuning_text line;
  snprintf(line.text, sizeof line.text, "topology architecture=%s ranks=%d domains=%d link=%s ranks_per_device=%d",
           t->architecture, t->ranks, t->domains, link_words[t->link], t->ranks_per_device);
  return line;
}

tuning_text weft_tuning_entry_text(const tuning_entry *e) {
  tuning_text line;
  char algorithm[sizeof users_mark + sizeof e->algorithm], blocks[12] = "-", threads[12] = "-";
  snprintf(algorithm, sizeof algorithm, "%s%s", e->users ? users_mark : "",
           *e->algorithm ? e->algorithm : left_to_model);
  if (e->blocks) snprintf(blocks, sizeof blocks, "%d", e->blocks);
  if (e->threads) snprintf(threads, sizeof threads, "%d", e->threads);
  snprintf(line.text, sizeof line.text, "%-14.14s %6s %6s  %-16s %6s %7s", weft_collective_name(e->collective),
           weft_size_write(e->from).text, e->to == SIZE_MAX ? no_limit : weft_size_write(e->to).text, algorithm, blocks,
           threads);
  const char *conditions[] = {e->only.memory ? weft_memory_kind_name(e->only.memory) : NULL,
                              launch_words[e->only.launch]};
  for (int i = 0; i < 2; i++)
    if (conditions[i]) snprintf(strchr(line.text, '\0'), sizeof line.text - strlen(line.text), "  %s", conditions[i]);
  return line;
}

bool weft_same_topology(const tuning_topology *a, const tuning_topology *b) {
  return !strcmp(a->architecture, b->architecture) && a->ranks == b->ranks && a->domains == b->domains &&
         a->link == b->link && a->ranks_per_device == b->ranks_per_device;
}

static weft_status read_count(const char *what, const char *word, int most, int *count) {
  char *end;
  long number = strtol(word, &end, 10);
  WEFT_REQUIRE(isdigit((unsigned char)*word) && !*end && number >= 1 && number <= most,
               "%s is \"%s\"; give a whole number from 1 to %d", what, word, most);
  return *count = (int)number, WEFT_OK;
}

static weft_status read_name(const char *what, const char *word, char name[TUNING_NAME_BYTES]) {
  size_t length = strspn(word, "abcdefghijklmnopqrstuvwxyz0123456789_");
  WEFT_REQUIRE(length && length < TUNING_NAME_BYTES && !word[length],
               "%s is \"%s\"; give a name of up to %d letters, digits and underscores", what, word,
               TUNING_NAME_BYTES - 1);
  return memcpy(name, word, length + 1), WEFT_OK;
}

static weft_status read_heading(char **words, int count, int *version) {
  WEFT_REQUIRE(count == 3 && !strcmp(words[0], "weft") && !strcmp(words[1], "tuning"),
               "this is no tuning table, which would start with \"" TUNING_HEADING "1\"");
  WEFT_TRY(read_count("the version", words[2], INT_MAX, version));
  if (*version <= LATEST_VERSION) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "the table is of version %d, and this weft reads up to version %d; use a newer weft, "
                    "or tune into another file",
                    *version, LATEST_VERSION);
}

static weft_status read_fact(const char *key, const char *value, tuning_topology *t) {
  if (!strcmp(key, "architecture")) return read_name(key, value, t->architecture);
  if (!strcmp(key, "ranks")) return read_count(key, value, INT_MAX, &t->ranks);
  if (!strcmp(key, "domains")) return read_count(key, value, INT_MAX, &t->domains);
  if (!strcmp(key, "ranks_per_device")) return read_count(key, value, INT_MAX, &t->ranks_per_device);
  WEFT_REQUIRE(!strcmp(key, "link"),
               "a topology has no \"%s\"; give architecture, ranks, domains, link and "
               "ranks_per_device",
               key);
  for (t->link = 0; t->link <= WEFT_LINK_HOST; t->link++)
    if (!strcmp(value, link_words[t->link])) return WEFT_OK;
  return WEFT_ERROR(WEFT_INVALID, "link is \"%s\"; give local, fabric, peer or host", value);
}

static weft_status read_topology(char **words, int count, tuning_topology *t) {
  *t = (tuning_topology){.link = WEFT_LINK_HOST + 1};
  for (int i = 1; i + 1 < count; i += 2) WEFT_TRY(read_fact(words[i], words[i + 1], t));
  WEFT_REQUIRE(
      count == 11 && *t->architecture && t->ranks && t->domains && t->link <= WEFT_LINK_HOST && t->ranks_per_device,
      "a topology needs one value each for architecture, ranks, domains, link and ranks_per_device");
  return WEFT_OK;
}

static weft_status read_choice(char **words, tuning_entry *e) {
  e->users = !strncmp(words[0], users_mark, strlen(users_mark));
  if (strcmp(words[0], left_to_model) != 0)
    WEFT_TRY(read_name("the algorithm", words[0] + (e->users ? strlen(users_mark) : 0), e->algorithm));
  if (strcmp(words[1], left_to_model) != 0) WEFT_TRY(read_count("blocks", words[1], MOST_OF_A_GRID, &e->blocks));
  if (strcmp(words[2], left_to_model) != 0) WEFT_TRY(read_count("threads", words[2], MOST_OF_A_GRID, &e->threads));
  WEFT_REQUIRE(*e->algorithm || !(e->blocks || e->threads),
               "a grid needs its algorithm; name one, or write - for both");
  return WEFT_OK;
}

static weft_status read_condition(const char *word, tuning_conditions *only) {
  for (weft_memory_kind memory = WEFT_MEMORY_PLAIN; weft_memory_kind_name(memory); memory++) {
    if (strcmp(word, weft_memory_kind_name(memory)) != 0) continue;
    WEFT_REQUIRE(!only->memory, "an entry names at most one kind of memory; write a line for each");
    return only->memory = memory, WEFT_OK;
  }
  for (tuning_launch launch = TUNING_CAPTURED; launch < TUNING_LAUNCHES; launch++) {
    if (strcmp(word, launch_words[launch]) != 0) continue;
    WEFT_REQUIRE(!only->launch, "an entry is for captured or for eager calls; for both, name neither");
    return only->launch = launch, WEFT_OK;
  }
  return WEFT_ERROR(WEFT_INVALID, "\"%s\" is no condition; give plain, registered or windows, and captured or eager",
                    word);
}

static weft_status read_entry(char **words, int count, tuning_entry *e) {
  while (e->collective < WEFT_COLLECTIVES && strcmp(words[0], weft_collective_name(e->collective)) != 0)
    e->collective++;
  WEFT_REQUIRE(e->collective < WEFT_COLLECTIVES,
               "a line starts with \"topology\" or a collective, such as allreduce or reduce_scatter, not \"%s\"",
               words[0]);
  WEFT_REQUIRE(
      count >= ENTRY_FIELDS && count <= ENTRY_FIELDS + 2,
      "an entry has six fields: collective, from, to, algorithm, blocks and threads; and up to two conditions");
  for (int i = ENTRY_FIELDS; i < count; i++) WEFT_TRY(read_condition(words[i], &e->only));
  WEFT_TRY(weft_size_read(words[1], &e->from));
  e->to = SIZE_MAX;
  if (strcmp(words[2], no_limit) != 0) WEFT_TRY(weft_size_read(words[2], &e->to));
  WEFT_REQUIRE(e->from < e->to, "no size is at least %s and less than %s; raise the second", words[1], words[2]);
  return read_choice(words + 3, e);
}

static weft_status check_against_earlier(const tuning_table *table, const tuning_line *line) {
  for (const tuning_line *other = table->lines; other < line; other++) {
    if (other->has_entry != line->has_entry || !weft_same_topology(&other->topology, &line->topology)) continue;
    WEFT_REQUIRE(line->has_entry, "line %d has this topology already; join the two sections", other->number);
    const tuning_entry *a = &other->entry, *b = &line->entry;
    WEFT_REQUIRE(weft_tuning_list_of(a) != weft_tuning_list_of(b) || a->to <= b->from || b->to <= a->from,
                 "these sizes overlap those of line %d; narrow one of the two", other->number);
  }
  return WEFT_OK;
}

/* Fills in the table's next line. */
static weft_status read_line(tuning_table *table, char **words, int count) {
  tuning_line *line = &table->lines[table->count];
  line->has_entry = strcmp(words[0], "topology") != 0;
  if (line->has_entry) {
    WEFT_TRY(read_entry(words, count, &line->entry));
    WEFT_REQUIRE(weft_tuning_entry_version(&line->entry) <= table->version,
                 "version 1 has no conditions; start the table with \"" TUNING_HEADING "2\"");
    WEFT_REQUIRE(table->count, "this entry has no topology; put a line that starts with \"topology\" above it");
    line->topology = line[-1].topology;
  } else {
    WEFT_TRY(read_topology(words, count, &line->topology));
  }
  WEFT_TRY(check_against_earlier(table, line));
  return table->count++, WEFT_OK;
}

/* Copies a line, in lower case and without its comment, to `buffer`, and cuts it up there. */
static int split_words(const char *start, char *buffer, char *words[MOST_WORDS]) {
  size_t length = strcspn(start, "#\r\n");
  for (size_t i = 0; i < length; i++)
    buffer[i] = (char)(start[i] >= 'A' && start[i] <= 'Z' ? start[i] - 'A' + 'a' : start[i]);
  buffer[length] = '\0';
  int count = 0;
  for (char *word; count < MOST_WORDS && (word = strsep(&buffer, " \t="));)
    if (*word) words[count++] = word;
  return count;
}

static const char *line_end(const char *start) {
  const char *end = start + strcspn(start, "\r\n");
  end += *end == '\r';
  return end + (*end == '\n');
}

static weft_status read_lines(tuning_table *table, char *buffer) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  const char *start = table->text + (strncmp(table->text, byte_order_mark, 3) ? 0 : 3);
  for (int number = 1; *start; number++, start = line_end(start)) {
    char *words[MOST_WORDS];
    int count = split_words(start, buffer, words);
    if (!count) continue;
    if (!table->version) {
      WEFT_TRY(weft_tuning_blame(table, number, read_heading(words, count, &table->version)));
      table->version_start = start + (words[2] - buffer);
      table->version_end = table->version_start + strlen(words[2]);
      continue;
    }
    tuning_line *lines = reallocarray(table->lines, table->count + 1, sizeof *lines);
    if (!lines) return WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for the tuning table %s", table->path);
    (table->lines = lines)[table->count] = (tuning_line){number, start, line_end(start)};
    WEFT_TRY(weft_tuning_blame(table, number, read_line(table, words, count)));
  }
  return table->version ? WEFT_OK : weft_tuning_blame(table, 1, read_heading(NULL, 0, NULL));
}

static weft_status read_text(tuning_table *table) {
  FILE *file = fopen(table->path, "re");
  size_t capacity = 0;
  ssize_t length = file ? getdelim(&table->text, &capacity, '\0', file) : -1;
  weft_status status = WEFT_OK;
  if (!file || (length < 0 && !feof(file)))
    status = WEFT_ERROR(WEFT_SYSTEM, "cannot read the tuning table %s: %m", table->path);
  else if (length < 0) status = WEFT_ERROR(WEFT_INVALID, "%s is empty; make a table with weft tune", table->path);
  else if (!table->text[length - 1])
    status =
        WEFT_ERROR(WEFT_INVALID, "%s has zero bytes in it; a tuning table is text, in ASCII or UTF-8", table->path);
  if (file) fclose(file);
  return status;
}

weft_status weft_tuning_read(const char *path, tuning_table *table) {
  *table = (tuning_table){path};
  WEFT_TRY(read_text(table));
  char *buffer = strdup(table->text);
  if (!buffer) return WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for the tuning table %s", path);
  weft_status status = read_lines(table, buffer);
  free(buffer);
  return status;
}

void weft_tuning_free(tuning_table *table) {
  free(table->lines);
  free(table->text);
}

weft_status weft_tuning_blame(const tuning_table *table, int line, weft_status status) {
  return status == WEFT_OK ? status : WEFT_ERROR(status, "%s, line %d: %s", table->path, line, weft_last_error());
}

bool weft_tuning_entry_displace(const tuning_entry *old, tuning_results results, tuning_entry left[2]) {
  size_t from = SIZE_MAX, to = 0;
  for (const tuning_entry *e = results.entries; e < results.entries + results.count; e++)
    if (weft_tuning_list_of(e) == weft_tuning_list_of(old)) from = MIN(from, e->from), to = MAX(to, e->to);
  bool overlaps = from < old->to && old->from < to;
  left[0] = left[1] = *old;
  if (overlaps) left[0].to = MAX(from, old->from);
  left[1].from = overlaps ? MIN(to, old->to) : old->to;
  return overlaps;
}
