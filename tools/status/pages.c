/* Finding comms' pages among the descriptors of this machine's processes. Nothing in a page or a report is trusted. */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/process.h"
#include "tools/status/status.h"

/* Ends a text within its array, and keeps it from commanding a terminal. */
#define TIDY(text) tidy(text, sizeof(text))

static void tidy(char *text, size_t capacity) {
  text[capacity - 1] = '\0';
  weft_text_mend(text);
  for (; *text; text++)
    if ((unsigned char)*text < ' ' || *text == 0x7f) *text = '?';
}

static bool tidy_report(weft_report *report, int ranks) {
  bool valid =
      report->blamed >= -1 && report->blamed < ranks && report->at_odds_with >= -1 && report->at_odds_with < ranks;
  TIDY(report->message), TIDY(report->mismatch[0].text), TIDY(report->mismatch[1].text);
  FOR_EACH_WAIT(wait, report) valid &= wait->peer < (uint32_t)ranks && wait->kind <= WEFT_WAIT_HOST;
  for (weft_report_journal *j = report->journals; j < report->journals + report->journal_count; j++) {
    valid &= j->call_count <= sizeof j->calls / sizeof *j->calls;
    TIDY(j->name);
    for (int i = 0; valid && i < j->call_count; i++) TIDY(j->calls[i].text);
  }
  return valid;
}

bool accept_report(comm_view *comm, int rank, const void *data, size_t bytes) {
  if (bytes < sizeof(weft_report) || comm->views[rank].report) return false;
  weft_report *report = memcpy(allocate(bytes, 1), data, bytes);
  bool valid = report->magic == WEFT_STATUS_PAGE_MAGIC && report->comm == comm->id && report->rank == (uint32_t)rank &&
               bytes == weft_report_bytes(report->journal_count, report->wait_count) &&
               tidy_report(report, comm->ranks);
  if (valid) comm->views[rank] = (rank_view){LIVE, report};
  else free(report);
  return valid;
}

static comm_view *comm_of(comm_view **comms, const weft_status_page *page) {
  const weft_identity *identities = weft_status_page_identities(page);
  for (; *comms; comms = &(*comms)->next)
    if ((*comms)->ranks == page->ranks && !memcmp((*comms)->identities->pass, identities->pass, WEFT_PASS_BYTES))
      return *comms;
  comm_view *comm = *comms = allocate(1, sizeof *comm);
  *comm = (comm_view){NULL, identities->mark, page->ranks, allocate(page->ranks, sizeof *identities),
                      allocate(page->ranks, sizeof *comm->views)};
  memcpy(comm->identities, identities, page->ranks * sizeof *identities);
  for (weft_identity *who = comm->identities; who < comm->identities + comm->ranks; who++)
    TIDY(who->host), TIDY(who->device_name), TIDY(who->pci_address);
  return comm;
}

/* A copy, which holds still. NULL if the comm is not made yet, or if this is no page. */
static weft_status_page *copy_page(int fd, int pid) {
  weft_status_page head;
  if (pread(fd, &head, offsetof(weft_status_page, status), 0) != offsetof(weft_status_page, status) || !head.magic)
    return NULL;
  if (head.magic != WEFT_STATUS_PAGE_MAGIC)
    return warnx("process %d runs another version of weft; use its own", pid), NULL;
  if (head.rank < 0 || head.rank >= head.ranks || head.ranks > WEFT_MAX_COMM_RANKS) return NULL;
  size_t bytes = weft_status_page_bytes(head.ranks);
  weft_status_page *page = allocate(bytes, 1);
  if (pread(fd, page, bytes, 0) == (ssize_t)bytes && page->ranks == head.ranks && page->rank == head.rank) return page;
  free(page);
  return NULL;
}

static void read_page(comm_view **comms, int fd, int pid, bool stopped) {
  WEFT_SCOPED weft_status_page *page = copy_page(fd, pid);
  WEFT_SCOPED weft_report *report = page ? weft_report_take(page) : NULL;
  if (!report) return;
  comm_view *comm = comm_of(comms, page);
  if (accept_report(comm, page->rank, report, weft_report_bytes(report->journal_count, report->wait_count)) && stopped)
    comm->views[page->rank].presence = STOPPED;
}

static DIR *open_descriptors(int pid) {
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/fd", pid);
  return opendir(path);
}

static void search_process(comm_view **comms, int pid) {
  static const char wanted[] = "/memfd:" WEFT_STATUS_PAGE_NAME;
  DIR *descriptors = open_descriptors(pid);
  if (!descriptors) return;
  int folder = dirfd(descriptors);
  char state = process_of(pid).state, target[sizeof wanted - 1];
  for (const struct dirent *entry; folder >= 0 && (entry = readdir(descriptors));) {
    if (readlinkat(folder, entry->d_name, target, sizeof target) != sizeof target ||
        memcmp(target, wanted, sizeof target) != 0)
      continue;
    int fd = openat(folder, entry->d_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) continue;
    read_page(comms, fd, pid, state == 'T' || state == 't');
    close(fd);
  }
  closedir(descriptors);
}

static void check_access(int pid) {
  DIR *descriptors = open_descriptors(pid);
  if (descriptors) closedir(descriptors);
  else if (errno == ENOENT) errx(USAGE_ERROR, "there is no process %d", pid);
  else err(USAGE_ERROR, "only its own user may look at process %d", pid);
}

comm_view *find_comms(const int *pids, int count) {
  for (int i = 0; i < count; i++) check_access(pids[i]);
  comm_view *comms = NULL;
  DIR *processes = opendir("/proc");
  int folder = processes ? dirfd(processes) : -1;
  if (folder < 0) err(1, "cannot list the processes");
  for (const struct dirent *entry; (entry = readdir(processes));) {
    int pid = (int)strtol(entry->d_name, NULL, 10);
    struct stat owner;
    if (pid <= 0 || fstatat(folder, entry->d_name, &owner, 0)) continue;
    if (count ? descends(pid, pids, count) : owner.st_uid == geteuid()) search_process(&comms, pid);
  }
  closedir(processes);
  return comms;
}

void free_comms(comm_view *comms) {
  for (comm_view *next; comms; comms = next) {
    next = comms->next;
    for (int r = 0; r < comms->ranks; r++) free(comms->views[r].report);
    free(comms->views);
    free(comms->identities);
    free(comms);
  }
}
