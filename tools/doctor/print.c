/* Collecting the ranks' findings, and printing them. */
#include <string.h>

#include "runtime/base/support.h"
#include "tools/cli/job.h"
#include "tools/cli/shared.h"
#include "tools/doctor/doctor.h"

void *gather(const doctor *d, const void *mine, size_t bytes) {
  void *all = allocate(d->ranks, bytes);
  check(weft_bootstrap_allgather(d->bootstrap, mine, all, bytes));
  return all;
}

/* `listed` is NULL for a finding about all. */
static void print_finding(doctor *d, const char *name, const finding *found, const bool *listed) {
  static const char *const levels[LEVELS] = {NULL, "ok", "note", "warning", "failure"};
  if (d->rank != 0 || found->level == NOTHING) return;
  d->counts[found->level]++;
  if (d->json) {
    printf("{\"check\": \"%s\", \"level\": \"%s\", \"ranks\": [", name, levels[found->level]);
    for (int r = 0, count = 0; r < d->ranks; r++)
      if (!listed || listed[r]) printf("%s%d", count++ ? ", " : "", r);
    putchar(']');
    print_json_text("finding", found->text);
    if (*found->remedy) print_json_text("remedy", found->remedy);
    puts("}");
    return;
  }
  char who[256] = "";
  if (listed && memchr(listed, false, d->ranks)) weft_list_ranks(listed, d->ranks, who, sizeof who);
  printf("%-8s %-14s %s%s%s\n", levels[found->level], name, who, *who ? ": " : "", found->text);
  if (*found->remedy) printf("%-23s -> %s\n", "", found->remedy);
}

void publish_alone(doctor *d, const char *name, finding found) { print_finding(d, name, &found, NULL); }

void publish(doctor *d, const char *name, finding mine) {
  WEFT_SCOPED finding *all = gather(d, &mine, sizeof mine);
  WEFT_SCOPED bool *listed = allocate(d->ranks, sizeof *listed);
  for (int first = 0; first < d->ranks && d->rank == 0; first++) {
    finding found = all[first];
    if (found.level == NOTHING) continue;
    for (int r = 0; r < d->ranks; r++) {
      listed[r] = all[r].level == found.level && !strcmp(all[r].text, found.text);
      if (listed[r]) all[r].level = NOTHING;
    }
    print_finding(d, name, &found, listed);
  }
}
