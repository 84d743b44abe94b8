/* Who holds a comm up. Waits lead from rank to rank, and the culprits are where they end. */
#include <string.h>
#include <sys/param.h>

#include "tools/status/status.h"

static const weft_report_call *find_call(const weft_report_journal *journal, uint64_t number) {
  for (int i = 0; journal && i < journal->call_count; i++)
    if (journal->calls[i].number == number) return &journal->calls[i];
  return NULL;
}

static call_view view_of_call(const weft_report_journal *journal, uint64_t number) {
  const weft_report_call *call = find_call(journal, number);
  return (call_view){journal, number, call ? call->text : NULL};
}

/* The call that a rank is in, which is known only while its kernels have reason to show their journals. */
static call_view current_call(const weft_report *report) {
  bool shown = report && report->faulted;
  FOR_EACH_WAIT(wait, report) shown |= wait->kind != WEFT_WAIT_HOST && wait->waited_ms >= 2 * WEFT_SHOW_MS;
  for (uint32_t j = 0; shown && j < report->journal_count; j++)
    if (report->journals[j].begun > report->journals[j].ended)
      return view_of_call(&report->journals[j], report->journals[j].begun);
  return (call_view){0};
}

/* A rank's own journal of those that all keep together. */
static const weft_report_journal *counterpart(const weft_report *report, const weft_report_journal *other) {
  for (uint32_t j = 0; report && j < report->journal_count; j++)
    if (report->journals[j].together && report->journals[j].serial == other->serial) return &report->journals[j];
  return NULL;
}

static bool is_in(const rank_view *view, call_view call) {
  const weft_report_journal *journal = view->call.journal;
  return view->standing == IN_CALL && journal->together && journal->serial == call.journal->serial &&
         view->call.number == call.number;
}

static bool is_in_a_call_of_all(const rank_view *view) {
  return view->standing == IN_CALL && view->call.journal->together;
}

/* Of the calls that all ranks make together and that some are in, the earliest in the journal that most are in. */
static call_view common_call(const comm_view *comm) {
  const rank_view *end = comm->views + comm->ranks;
  call_view common = {0};
  int most = 0;
  for (const rank_view *view = comm->views; view < end; view++) {
    if (!is_in_a_call_of_all(view)) continue;
    int count = 0;
    for (const rank_view *other = comm->views; other < end; other++)
      count += is_in_a_call_of_all(other) && other->call.journal->serial == view->call.journal->serial;
    bool same = common.journal && view->call.journal->serial == common.journal->serial;
    if (same ? view->call.number < common.number : count > most) common = view->call, most = count;
  }
  return common;
}

/* Deferred notes may be old, but ranks that are in the call know which of their domain have not started it. */
static standing as_neighbours_see(const comm_view *comm, int rank, call_view call) {
  standing seen = NO_SIGN;
  for (int r = 0; r < comm->ranks; r++) {
    const rank_view *view = &comm->views[r];
    if (comm->identities[r].domain != comm->identities[rank].domain || !is_in(view, call)) continue;
    bool has_heard_all = !view->report->faulted;
    FOR_EACH_WAIT(wait, view->report) {
      if (wait->kind == WEFT_WAIT_CALL && wait->peer == (uint32_t)rank) return NOT_BEGUN;
      has_heard_all &= wait->kind != WEFT_WAIT_CALL;
    }
    if (has_heard_all) seen = IN_CALL;
  }
  return seen;
}

static standing standing_with(const comm_view *comm, int rank, call_view call) {
  const weft_report_journal *own = counterpart(comm->views[rank].report, call.journal);
  if (own && own->begun >= call.number) return own->ended >= call.number ? PAST_CALL : IN_CALL;
  if (own && own->counted && own->launched < call.number) return NOT_LAUNCHED;
  standing seen = call.journal->deferred ? as_neighbours_see(comm, rank, call) : own ? NOT_BEGUN : NO_SIGN;
  return seen == NOT_BEGUN && own && own->counted ? NOT_REACHED : seen;
}

static bool is_behind(standing s) { return s >= NOT_LAUNCHED && s <= NOT_BEGUN; }

static void place_ranks(comm_view *comm) {
  for (rank_view *view = comm->views; view < comm->views + comm->ranks; view++) {
    view->call = current_call(view->report);
    view->standing = view->call.journal ? IN_CALL : ELSEWHERE;
  }
  call_view common = common_call(comm);
  if (!common.journal) return;
  WEFT_SCOPED standing *found = allocate(comm->ranks, sizeof *found);
  for (int r = 0; r < comm->ranks; r++) found[r] = standing_with(comm, r, common);
  for (int r = 0; r < comm->ranks; r++) {
    rank_view *view = &comm->views[r];
    bool yet_to_show = found[r] == NO_SIGN && view->report && view->report->wait_count;
    if (is_behind(found[r]) || (view->standing != IN_CALL && !yet_to_show))
      view->standing = found[r], view->call = common;
  }
}

/* Marks the ranks that a stuck one waits for, directly or not. */
static void follow_waits(const comm_view *comm, uint64_t patience_ms, bool *awaited) {
  WEFT_SCOPED int *pending = allocate(comm->ranks, sizeof *pending);
  int count = 0;
  for (int r = 0; r < comm->ranks; r++) FOR_EACH_WAIT(wait, comm->views[r].report) {
      if (wait->waited_ms < patience_ms || awaited[wait->peer]) continue;
      awaited[wait->peer] = true;
      pending[count++] = (int)wait->peer;
    }
  while (count) {
    const rank_view *view = &comm->views[pending[--count]];
    FOR_EACH_WAIT(wait, view->report) {
      if (view->presence != LIVE || awaited[wait->peer]) continue;
      awaited[wait->peer] = true;
      pending[count++] = (int)wait->peer;
    }
  }
}

/* Where all wait, those that no other marked rank waits for are only bystanders. */
static void keep_cycles(const comm_view *comm, bool *marked) {
  WEFT_SCOPED bool *awaited = allocate(comm->ranks, sizeof *awaited);
  do {
    memcpy(awaited, marked, comm->ranks);
    memset(marked, 0, comm->ranks);
    for (int r = 0; r < comm->ranks; r++) FOR_EACH_WAIT(wait, comm->views[r].report) marked[wait->peer] |= awaited[r];
  } while (memcmp(awaited, marked, comm->ranks) != 0);
}

static verdict blame_by_waits(comm_view *comm, uint64_t patience_ms) {
  WEFT_SCOPED bool *awaited = allocate(comm->ranks, sizeof *awaited);
  follow_waits(comm, patience_ms, awaited);
  bool any_end = false, any_behind = false;
  for (int r = 0; r < comm->ranks; r++) {
    rank_view *view = &comm->views[r];
    view->culprit = view->presence == STOPPED || (awaited[r] && (!view->report || !view->report->wait_count));
    any_end |= view->culprit;
  }
  if (any_end || !memchr(awaited, true, comm->ranks)) return any_end ? STUCK : RUNNING;
  keep_cycles(comm, awaited);
  for (int r = 0; r < comm->ranks; r++) any_behind |= awaited[r] && is_behind(comm->views[r].standing);
  for (int r = 0; r < comm->ranks; r++)
    comm->views[r].culprit = awaited[r] && (!any_behind || is_behind(comm->views[r].standing));
  return DEADLOCKED;
}

static bool same_words(const weft_report_call *a, const weft_report_call *b) {
  return a && b && !memcmp(a->words, b->words, sizeof a->words);
}

/* What each rank has made as the `common` call, where that is known. Returns of how many it is. */
static int collect_votes(const comm_view *comm, call_view common, const weft_report_call **calls) {
  int voters = 0;
  for (int r = 0; r < comm->ranks; r++)
    calls[r] = find_call(counterpart(comm->views[r].report, common.journal), common.number);
  for (int r = 0; r < comm->ranks; r++) {
    const weft_report *report = comm->views[r].report;
    if (!report || report->at_odds_with < 0) continue;
    calls[r] = calls[r] ?: &report->mismatch[0];
    calls[report->at_odds_with] = calls[report->at_odds_with] ?: &report->mismatch[1];
  }
  for (int r = 0; r < comm->ranks; r++) voters += calls[r] != NULL;
  return voters;
}

/* Blames those whose call differs from what more than half have made, or all if there is no such call. */
static void blame_by_vote(comm_view *comm, call_view common) {
  WEFT_SCOPED const weft_report_call **calls = (const weft_report_call **)allocate(comm->ranks, sizeof *calls);
  int voters = collect_votes(comm, common, calls), most = 0, winner = 0;
  for (int r = 0; r < comm->ranks && 2 * most <= voters; r++) {
    int votes = 0;
    for (int other = 0; other < comm->ranks; other++) votes += same_words(calls[r], calls[other]);
    if (votes > most) most = votes, winner = r;
  }
  for (int r = 0; r < comm->ranks && most < voters; r++) {
    rank_view *view = &comm->views[r];
    view->culprit = calls[r] && (2 * most <= voters || !same_words(calls[r], calls[winner]));
    if (calls[r]) view->standing = view->culprit ? OTHER_CALL : IN_CALL;
    if (view->standing != ELSEWHERE) view->call = common, view->call.text = calls[calls[r] ? r : winner]->text;
  }
}

/* Of the two ends of a message, neither can be outvoted. */
static void blame_for_mismatch(comm_view *comm) {
  call_view common = common_call(comm);
  bool of_pairs = false;
  for (rank_view *view = comm->views; view < comm->views + comm->ranks; view++) {
    if (!view->report || view->report->at_odds_with < 0) continue;
    const weft_report_journal *journal = current_call(view->report).journal;
    if (common.journal && (!journal || journal->together)) continue;
    view->culprit = comm->views[view->report->at_odds_with].culprit = of_pairs = true;
  }
  if (common.journal && !of_pairs) blame_by_vote(comm, common);
}

void judge(comm_view *comm, uint64_t patience_ms) {
  for (int r = 0; r < comm->ranks; r++) {
    const weft_report *report = comm->views[r].report;
    if (report && report->status != WEFT_OK && !comm->failure) comm->failure = report;
    FOR_EACH_WAIT(wait, report) comm->longest_wait_ms = MAX(comm->longest_wait_ms, wait->waited_ms);
  }
  place_ranks(comm);
  const weft_report *failure = comm->failure;
  comm->verdict = failure ? FAILED : blame_by_waits(comm, patience_ms);
  if (!failure) return;
  if (failure->blamed >= 0) comm->views[failure->blamed].culprit = true;
  else if (failure->status == WEFT_MISMATCH) blame_for_mismatch(comm);
  else if (failure->status == WEFT_TIMEOUT) blame_by_waits(comm, 1); /* waits that end in failure stay on record */
}
