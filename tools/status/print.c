/* A comm as text, with its culprits first, or as a line of JSON. */
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "tools/status/status.h"

static const char *const verdict_names[] = {"running", "stuck", "deadlocked", "failed"};

static int domains_of(const comm_view *comm) {
  int last = 0;
  for (int r = 0; r < comm->ranks; r++) last = MAX(last, MIN(comm->identities[r].domain, r));
  return last + 1;
}

static void print_heading(const comm_view *comm) {
  int domains = domains_of(comm);
  printf("comm %08x, %d rank%s in %d domain%s: %s", comm->id, comm->ranks, comm->ranks > 1 ? "s" : "", domains,
         domains > 1 ? "s" : "", verdict_names[comm->verdict]);
  if (comm->failure) printf(" with %s: %s", weft_status_name(comm->failure->status), comm->failure->message);
  else if (comm->verdict != RUNNING && comm->longest_wait_ms)
    printf(" for %.1f s", (double)comm->longest_wait_ms / 1e3);
  putchar('\n');
}

static void print_last_calls(const weft_report *report) {
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    if (journal->call_count) printf("      its last %s on record:\n", journal->name);
    for (const weft_report_call *call = journal->calls; call < journal->calls + journal->call_count; call++)
      printf("      %10" PRIu64 "  %-8s  %s\n", call->number, weft_report_stage(journal, call->number), call->text);
  }
}

static void print_rank(const comm_view *comm, int rank, const char *account) {
  const weft_identity *who = &comm->identities[rank];
  printf("  %srank %d on %s, process %d, GPU %d (%s%s%s)\n      %s\n", comm->views[rank].culprit ? "culprit: " : "",
         rank, who->host, who->pid, who->device, who->device_name, *who->pci_address ? " at " : "", who->pci_address,
         account);
  print_last_calls(comm->views[rank].report);
}

/* One line for all that have the same account as `first`, whose accounts it takes. */
static void print_group(const comm_view *comm, char **accounts, int first) {
  WEFT_SCOPED bool *listed = allocate(comm->ranks, sizeof *listed);
  for (int r = first; r < comm->ranks; r++) listed[r] = accounts[r] && !strcmp(accounts[r], accounts[first]);
  char who[256];
  weft_list_ranks(listed, comm->ranks, who, sizeof who);
  printf("  %s%s: %s\n", strncmp(who, "ranks", 5) ? "" : "each of ", who, accounts[first]);
  for (int r = first; r < comm->ranks; r++)
    if (listed[r]) free(accounts[r]), accounts[r] = NULL;
}

void print_comm(const comm_view *all, const comm_view *comm, bool verbose) {
  WEFT_SCOPED char **accounts = (char **)allocate(comm->ranks, sizeof *accounts);
  print_heading(comm);
  for (int r = 0; r < comm->ranks; r++) {
    accounts[r] = account_of(all, comm, r);
    if (!comm->views[r].culprit) continue;
    print_rank(comm, r, accounts[r]);
    free(accounts[r]), accounts[r] = NULL;
  }
  for (int r = 0; r < comm->ranks; r++) {
    if (accounts[r] && verbose) print_rank(comm, r, accounts[r]), free(accounts[r]);
    else if (accounts[r]) print_group(comm, accounts, r);
  }
}

static void print_json_waits(const weft_report *report) {
  static const char *const kinds[WEFT_WAIT_HOST + 1] = {"call",  "relayed", "packet", "signal",  "barrier", "flag",
                                                        "flush", "proxy",   "send",   "receive", "host"};
  printf(", \"waits\": [");
  FOR_EACH_WAIT(wait, report) {
    printf("%s{\"rank\": %u, \"kind\": \"%s\", \"ms\": %" PRIu64, wait == weft_report_waits(report) ? "" : ", ",
           wait->peer, kinds[wait->kind], wait->waited_ms);
    if (weft_wait_counts(wait->kind)) printf(", \"seen\": %" PRId64 ", \"wanted\": %" PRId64, wait->seen, wait->wanted);
    putchar('}');
  }
  putchar(']');
}

/* Leaves the object open. */
static void start_json_call(call_view call) {
  printf("{\"number\": %" PRIu64, call.number);
  print_json_text("journal", call.journal->name);
  if (call.text) print_json_text("text", call.text);
}

static void print_json_calls(const weft_report *report) {
  const char *comma = "";
  printf(", \"last_calls\": [");
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    for (const weft_report_call *call = journal->calls; call < journal->calls + journal->call_count; call++) {
      fputs(comma, stdout);
      start_json_call((call_view){journal, call->number, call->text});
      printf(", \"stage\": \"%s\"}", weft_report_stage(journal, call->number));
      comma = ", ";
    }
  }
  putchar(']');
}

static void print_json_rank(const comm_view *all, const comm_view *comm, int rank) {
  static const char *const presences[] = {"silent", "gone", "stopped", "live"};
  static const char *const standings[] = {NULL,        "no_sign", "not_launched", "not_reached",
                                          "not_begun", "in",      "ended",        "differs"};
  const weft_identity *who = &comm->identities[rank];
  const rank_view *view = &comm->views[rank];
  printf("{\"rank\": %d, \"presence\": \"%s\", \"pid\": %d, \"device\": %d, \"domain\": %d", rank,
         presences[view->presence], who->pid, who->device, who->domain);
  print_json_text("host", who->host);
  print_json_text("device_name", who->device_name);
  print_json_text("pci_address", who->pci_address);
  WEFT_SCOPED char *account = account_of(all, comm, rank);
  print_json_text("account", account);
  if (view->standing != ELSEWHERE) {
    printf(", \"call\": ");
    start_json_call(view->call);
    printf(", \"standing\": \"%s\"}", standings[view->standing]);
  }
  print_json_waits(view->report);
  print_json_calls(view->report);
  putchar('}');
}

void print_comm_as_json(const comm_view *all, const comm_view *comm) {
  printf("{\"comm\": \"%08x\", \"verdict\": \"%s\", \"culprits\": [", comm->id, verdict_names[comm->verdict]);
  for (int r = 0, count = 0; r < comm->ranks; r++)
    if (comm->views[r].culprit) printf("%s%d", count++ ? ", " : "", r);
  putchar(']');
  if (comm->failure) {
    print_json_text("status", weft_status_name(comm->failure->status));
    print_json_text("error", comm->failure->message);
  }
  printf(", \"ranks\": [");
  for (int r = 0; r < comm->ranks; r++) {
    if (r) printf(", ");
    print_json_rank(all, comm, r);
  }
  puts("]}");
}
