/* The settings that differ between ranks, and the variables that only look like settings. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/base/settings.h"
#include "runtime/base/support.h"
#include "tools/cli/shared.h"
#include "tools/doctor/doctor.h"

/* These place a rank, describe its machine, or say where its output goes; and the secret is never shown. */
static bool may_differ(const char *entry) {
  static const char *const names[] = {"RANK",    "LOCAL_RANK",    "ADDRESS",      "SECRET",
                                      "HOST_ID", "SOCKET_IFNAME", "RDMA_DEVICES", "RDMA_GID_INDEX",
                                      "LOG",     "TRACE",         "CACHE_DIR"};
  const char *name = entry + strlen("WEFT_");
  for (size_t i = 0; i < sizeof names / sizeof *names; i++)
    if (!strncmp(name, names[i], strlen(names[i])) && name[strlen(names[i])] == '=') return true;
  return false;
}

/* Lists NAME=value for each, with a zero after it, if `list` is not NULL. Returns the bytes, with a last zero. */
static size_t list_settings(char *list) {
  size_t bytes = 0;
  for (char **entry = environ; *entry; entry++) {
    const char *value = strchr(*entry, '=');
    if (strncmp(*entry, "WEFT_", strlen("WEFT_")) != 0 || !value || !value[1] || may_differ(*entry)) continue;
    if (weft_setting_is_unknown(*entry, &(weft_unknown_setting){0})) continue; /* it may be a misspelt secret */
    if (list) memcpy(list + bytes, *entry, strlen(*entry));
    bytes += strlen(*entry) + 1;
  }
  return bytes + 1;
}

typedef struct settings {
  const char *lists;
  size_t each;
  int ranks;
} settings;

/* A rank's value for the setting that `entry` names. */
static const char *value_on(settings all, int rank, const char *entry) {
  size_t length = strcspn(entry, "=") + 1;
  for (const char *own = all.lists + rank * all.each; *own; own += strlen(own) + 1)
    if (!strncmp(own, entry, length)) return own + length;
  return "";
}

static finding compare(settings all, const char *entry) {
  WEFT_SCOPED bool *told = allocate(all.ranks, sizeof *told), *listed = allocate(all.ranks, sizeof *listed);
  finding found = find(WARNING, "give every rank the same value; most launchers pass on only what they are told to",
                       "%.*s is", (int)strcspn(entry, "="), entry);
  int values = 0;
  for (int first = 0; first < all.ranks; first++) {
    if (told[first]) continue;
    const char *value = value_on(all, first, entry);
    for (int r = 0; r < all.ranks; r++) told[r] |= listed[r] = !strcmp(value_on(all, r, entry), value);
    char who[128];
    weft_list_ranks(listed, all.ranks, who, sizeof who);
    size_t used = strlen(found.text);
    snprintf(found.text + used, sizeof found.text - used, "%s %s on %s", values++ ? ";" : "", *value ? value : "unset",
             who);
  }
  weft_text_mend(found.text);
  return values > 1 ? found : (finding){NOTHING};
}

static bool is_first_with(settings all, int rank, const char *entry) {
  for (int r = 0; r < rank; r++)
    if (*value_on(all, r, entry)) return false;
  return true;
}

/* About the next unknown variable from `entry` on, which it then passes. */
static finding next_unknown(char ***entry) {
  weft_unknown_setting unknown;
  while (**entry)
    if (weft_setting_is_unknown(*(*entry)++, &unknown))
      return find(unknown.misspelt ? WARNING : NOTE, unknown.remedy, "%s", unknown.finding);
  return (finding){NOTHING};
}

static void check_names(doctor *d) {
  int count = 0;
  char **entry = environ;
  while (next_unknown(&entry).level != NOTHING) count++;
  WEFT_SCOPED int *counts = gather(d, &count, sizeof count);
  for (int r = 0; r < d->ranks; r++) count = MAX(count, counts[r]);
  for (entry = environ; count > 0; count--) publish(d, "settings", next_unknown(&entry));
}

void check_settings(doctor *d) {
  check_names(d);
  size_t each = list_settings(NULL);
  WEFT_SCOPED size_t *sizes = gather(d, &each, sizeof each);
  for (int r = 0; r < d->ranks; r++) each = MAX(each, sizes[r]);
  WEFT_SCOPED char *mine = allocate(each, 1);
  list_settings(mine);
  WEFT_SCOPED char *lists = gather(d, mine, each);
  settings all = {lists, each, d->ranks};
  int warnings = d->counts[WARNING];
  for (int r = 0; r < d->ranks && d->rank == 0; r++)
    for (const char *entry = lists + r * each; *entry; entry += strlen(entry) + 1)
      if (is_first_with(all, r, entry)) publish_alone(d, "settings", compare(all, entry));
  if (d->counts[WARNING] == warnings) publish_alone(d, "settings", find(FINE, NULL, "the same on every rank"));
}
