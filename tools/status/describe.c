/* What a rank is doing, in words. Ranks that do the same get the same words, and so can share a line. */
#include <err.h>
#include <inttypes.h>

#include "tools/status/status.h"

/* Starts the next clause. */
static FILE *clause(FILE *out) {
  if (ftell(out) > 0) fputs("; ", out);
  return out;
}

static void tell_standing(FILE *out, const rank_view *view) {
  static const char *const verbs[] = {[NO_SIGN] = "shows no sign of",
                                      [NOT_LAUNCHED] = "has not launched",
                                      [NOT_REACHED] = "has launched, but its stream has not reached,",
                                      [NOT_BEGUN] = "has not begun",
                                      [IN_CALL] = "is in",
                                      [PAST_CALL] = "has ended",
                                      [OTHER_CALL] = "differs from the others in"};
  if (view->standing == ELSEWHERE) return;
  fprintf(clause(out), "%s call %" PRIu64 " of the %s", verbs[view->standing], view->call.number,
          view->call.journal->name);
  if (view->call.text) fprintf(out, ", %s", view->call.text);
}

/* The kind that says most: a rank that has not started a collective is why its packets and signals are missing. */
static const weft_report_wait *chief_wait(const weft_report *report) {
  const weft_report_wait *chief = NULL;
  FOR_EACH_WAIT(wait, report) {
    if (wait->kind == WEFT_WAIT_CALL) return wait;
    if (!chief || wait->waited_ms > chief->waited_ms) chief = wait;
  }
  return chief;
}

static void tell_counts(FILE *out, const weft_report_wait *wait) {
  if (weft_wait_counts(wait->kind)) fprintf(out, ", with %" PRId64 " of %" PRId64, wait->seen, wait->wanted);
}

static void tell_waits(FILE *out, const comm_view *comm, const weft_report *report) {
  const weft_report_wait *chief = chief_wait(report);
  if (!chief) return;
  WEFT_SCOPED bool *listed = allocate(comm->ranks, sizeof *listed);
  int count = 0;
  FOR_EACH_WAIT(wait, report) {
    listed[wait->peer] |= wait->kind == chief->kind;
    count += wait->kind == chief->kind;
  }
  char who[256];
  weft_list_ranks(listed, comm->ranks, who, sizeof who);
  fprintf(clause(out), "%s for %s %s", comm->failure ? "waited" : "waits", who, weft_awaited_name(chief->kind));
  if (count == 1) tell_counts(out, chief);
}

static void tell_first_waiter(FILE *out, const comm_view *comm, int rank) {
  for (int r = 0; r < comm->ranks; r++) {
    FOR_EACH_WAIT(wait, comm->views[r].report) {
      if (wait->peer != (uint32_t)rank) continue;
      fprintf(clause(out), "is awaited by rank %d %s", r, weft_awaited_name(wait->kind));
      return tell_counts(out, wait);
    }
  }
}

/* Ranks that take two comms in different orders are each absent from one because they wait in the other. */
static void tell_other_comms(FILE *out, const comm_view *all, const comm_view *comm, int rank) {
  const weft_identity *me = &comm->identities[rank];
  for (const comm_view *other = all; other; other = other->next) {
    if (other == comm || other->verdict == RUNNING || other->verdict == FAILED) continue;
    for (int r = 0; r < other->ranks; r++)
      if (other->identities[r].process == me->process && other->identities[r].device == me->device &&
          chief_wait(other->views[r].report))
        fprintf(clause(out), "its process waits in comm %08x, as rank %d", other->id, r);
  }
}

char *account_of(const comm_view *all, const comm_view *comm, int rank) {
  static const char *const absences[] = {[SILENT] = "does not answer, so it is stopped or cut off",
                                         [GONE] = "has died or left",
                                         [STOPPED] = "is stopped, by a signal or a debugger"};
  const rank_view *view = &comm->views[rank];
  char *text;
  size_t bytes;
  FILE *out = open_memstream(&text, &bytes);
  if (!out) err(1, "cannot describe a rank");
  if (view->presence != LIVE) fputs(absences[view->presence], out);
  else if (comm->failure && comm->failure->blamed == rank) fputs("is the cause of the failure", out);
  tell_standing(out, view);
  tell_waits(out, comm, view->report);
  if (view->culprit && view->standing == ELSEWHERE) tell_first_waiter(out, comm, rank);
  if (view->culprit) tell_other_comms(out, all, comm, rank);
  if (ftell(out) <= 0) fputs("waits for nobody", out);
  if (fclose(out)) err(1, "cannot describe a rank");
  return text;
}
