#include "runtime/bootstrap/renumber.h"

#include <ctype.h>
#include <string.h>

/* The number after `prefix`, or -1 if that is none of the child's ranks. Only with one does `at` move on. */
static long take_rank(const char **at, const char *prefix, int ranks) {
  size_t length = strlen(prefix);
  if (strncmp(*at, prefix, length) != 0 || !isdigit((unsigned char)(*at)[length])) return -1;
  char *end;
  long rank = strtol(*at + length, &end, 10);
  if (rank >= ranks || !strncmp(end, " more", strlen(" more"))) return -1;
  *at = end;
  return rank;
}

/* Rewrites what `at` starts with, if that names ranks. */
static bool rewrite(const char **at, const weft_rank_info *infos, int ranks, bool *listed, int parents, char *out,
                    size_t room) {
  long first = take_rank(at, "rank ", ranks), last;
  if (first >= 0) return snprintf(out, room, "rank %d", infos[first].parent_rank), true;
  if ((first = take_rank(at, "ranks ", ranks)) < 0) return false;
  if ((last = take_rank(at, " and ", ranks)) >= 0)
    return snprintf(out, room, "ranks %d and %d", infos[first].parent_rank, infos[last].parent_rank), true;
  memset(listed, 0, parents);
  for (; first >= 0; first = take_rank(at, ", ", ranks)) {
    last = take_rank(at, "-", ranks);
    do listed[infos[first].parent_rank] = true;
    while (++first <= last);
  }
  char list[WEFT_MESSAGE_BYTES / 2];
  weft_list_ranks(listed, parents, list, sizeof list);
  return snprintf(out, room, "%s", list), true;
}

void weft_renumber(const char *message, const weft_rank_info *infos, int ranks, char out[WEFT_MESSAGE_BYTES]) {
  int parents = 1;
  for (int r = 0; r < ranks; r++)
    if (infos[r].parent_rank >= parents) parents = infos[r].parent_rank + 1;
  bool listed[parents]; /* a comm has a few thousand ranks at most */
  size_t used = 0;
  while (*message && used + 1 < WEFT_MESSAGE_BYTES) {
    if (rewrite(&message, infos, ranks, listed, parents, out + used, WEFT_MESSAGE_BYTES - used))
      used += strlen(out + used);
    else out[used++] = *message++;
  }
  out[used] = '\0';
}
