/* WEFT_PLANS: files, folders of them, and the names of installed plans, with commas between. */
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "algorithms/plan/loaded.h"
#include "algorithms/plan/paths.h"

/* Adds the files that match `pattern` within `folder`, whose own name is taken as it is. */
static weft_status add_matches(const char *folder, const char *pattern, glob_t *found) {
  WEFT_SCOPED char *whole = malloc(2 * strlen(folder) + strlen(pattern) + 2);
  WEFT_ENSURE(whole, "look for plans");
  char *end = whole;
  for (const char *c = folder; *c; *end++ = *c++)
    if (strchr("*?[\\", *c)) *end++ = '\\';
  sprintf(end, "%s%s", *pattern ? "/" : "", pattern);
  int outcome = glob(whole, found->gl_pathv ? GLOB_APPEND : 0, NULL, found);
  if (outcome == GLOB_NOSPACE) return errno = ENOMEM, weft_system_error("look for plans");
  return outcome ? WEFT_INVALID : WEFT_OK;
}

static weft_status add_installed(const char *name, int ranks, glob_t *found) {
  static const struct {
    const char *variable, *suffix;
  } roots[] = PLAN_CACHE_ROOTS, *const end = roots + sizeof roots / sizeof *roots;
  __auto_type root = &roots[0];
  while (root < end && !weft_setting(root->variable)) root++;
  WEFT_REQUIRE(root < end, "WEFT_PLANS names the installed plan %s, but there is no cache; set %s", name,
               roots->variable);
  char folder[PATH_MAX], pattern[128], count[16];
  WEFT_REQUIRE(snprintf(folder, sizeof folder, "%s%s", weft_setting(root->variable), root->suffix) < (int)sizeof folder,
               "%s is too long", root->variable);
  snprintf(count, sizeof count, "%d", ranks);
  snprintf(pattern, sizeof pattern, PLAN_INSTALLED, PLAN_VERSION, name, count);
  weft_status status = add_matches(folder, pattern, found);
  if (status != WEFT_INVALID) return status;

  /* A job may have comms of many sizes, so only a name that is installed for none is a mistake. */
  glob_t others = {0};
  snprintf(pattern, sizeof pattern, PLAN_INSTALLED, PLAN_VERSION, name, "*");
  status = add_matches(folder, pattern, &others);
  globfree(&others);
  WEFT_REQUIRE(status != WEFT_INVALID,
               "WEFT_PLANS names %s, but there is no %s/%s; install it with python -m weft.plan install", name, folder,
               pattern);
  if (status == WEFT_OK)
    weft_log(WEFT_LOG_WARN, "plan %s is passed over: it is not installed for %d ranks", name, ranks);
  return status;
}

static weft_status add_entry(const char *entry, int ranks, glob_t *found) {
  WEFT_REQUIRE(*entry, "WEFT_PLANS has an empty entry; give files, folders or installed names, with commas between");
  if (strlen(entry) < PLAN_NAME_BYTES && !strpbrk(entry, "./*?[\\")) return add_installed(entry, ranks, found);
  struct stat facts;
  weft_status status = add_matches(entry, !stat(entry, &facts) && S_ISDIR(facts.st_mode) ? "*.plan" : "", found);
  WEFT_REQUIRE(status != WEFT_INVALID, "WEFT_PLANS names %s, where there is no plan file", entry);
  return status;
}

static weft_status list_files(int ranks, glob_t *found) {
  const char *setting = weft_setting("WEFT_PLANS");
  if (!setting) return WEFT_OK;
  WEFT_SCOPED char *copy = strdup(setting);
  WEFT_ENSURE(copy, "look for plans");
  for (char *rest = copy; rest;) WEFT_TRY(add_entry(strsep(&rest, ","), ranks, found));
  return WEFT_OK;
}

static weft_status load_files(weft_coll *coll, weft_status listed, const glob_t *found) {
  weft_comm *comm = weft_coll_comm(coll);
  size_t counts[weft_comm_ranks(comm)];
  WEFT_TRY(weft_bootstrap_agree(weft_comm_bootstrap(comm), listed));
  WEFT_TRY(weft_bootstrap_allgather(weft_comm_bootstrap(comm), &found->gl_pathc, counts, sizeof *counts));
  for (int r = 1; r < weft_comm_ranks(comm); r++)
    if (counts[r] != counts[0])
      return WEFT_ERROR(WEFT_MISMATCH,
                        "WEFT_PLANS names %zu plans on rank 0, but %zu on rank %d; give every rank the same", counts[0],
                        counts[r], r);
  for (size_t i = 0; i < found->gl_pathc; i++) {
    weft_status status = weft_plan_load_file(coll, found->gl_pathv[i], NULL);
    if (status != WEFT_OK && status != WEFT_UNSUPPORTED) return status;
    if (weft_comm_rank(comm)) continue;
    if (status == WEFT_OK) weft_log(WEFT_LOG_INFO, "%s is loaded", found->gl_pathv[i]);
    else weft_log(WEFT_LOG_WARN, "%s is passed over: %s", found->gl_pathv[i], weft_last_error());
  }
  return weft_comm_status(comm); /* port channels that this machine cannot make fail it */
}

weft_status weft_plan_load_setting(weft_coll *coll) {
  WEFT_REQUIRE(coll, "weft_plan_load_setting needs a coll");
  if (!weft_coll_site(coll)->plans_named) return WEFT_OK;
  glob_t found = {0};
  weft_status status = load_files(coll, list_files(weft_coll_site(coll)->ranks, &found), &found);
  globfree(&found);
  return status;
}
