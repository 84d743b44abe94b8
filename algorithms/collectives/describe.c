#include "algorithms/collectives/describe.h"

#include <inttypes.h>
#include <stdio.h>

#include "algorithms/collectives/fused/rules.h"
#include "algorithms/collectives/kernels/group.h"
#include "algorithms/collectives/launch/descriptor.h"
#include "algorithms/collectives/launch/refusal.h"
#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/collectives/select/table.h"

/* Indices come from a peer, so none is trusted. */
static const char *or_unknown(const char *name) { return name ? name : "?"; }

static void describe_rows(FILE *text, row_count count, const char *type) {
  bool own = count.epilogue >= BUILT_IN_EPILOGUES;
  fprintf(text, "allreduce_%s(%" PRIu64 " rows of %u x %s", own ? "rows" : "rmsnorm", (uint64_t)count.rows,
          (unsigned)count.units * WEFT_UNIT_ELEMENTS, type);
  if (own) fprintf(text, ", epilogue %d", count.epilogue - BUILT_IN_EPILOGUES);
}

static void describe_arguments(FILE *text, uint64_t count, form f) {
  const char *name = or_unknown(weft_collective_name(f.collective)), *type = or_unknown(weft_type_name(f.type));
  bool rooted = weft_has_root(f.collective);
  if (f.uneven && f.collective == WEFT_ALLREDUCE) describe_rows(text, (row_count){.word = count}, type);
  else if (f.uneven && rooted)
    fprintf(text, "%sv(%" PRIu64 " x %s for rank %u", weft_reduces(f.collective) ? "reduce_scatter" : "allgather",
            count, type, (unsigned)f.root);
  else if (f.uneven)
    fprintf(text, "%sv(%" PRIu64 " x %s in all, counts with hash %" PRIx64, name, count % (UINT64_C(1) << SUM_BITS),
            type, count >> SUM_BITS);
  else if (f.collective == WEFT_BARRIER) fprintf(text, "barrier(");
  else fprintf(text, "%s(%" PRIu64 " x %s", name, count, type);

  if (weft_reduces(f.collective)) fprintf(text, ", %s", or_unknown(weft_op_name(f.op)));
  if (own_tag_of(f)) fprintf(text, ", type tag %d", own_tag_of(f));
  else if (f.accumulator != weft_accumulator((weft_reduction){f.type}))
    fprintf(text, " in %s", or_unknown(weft_type_name(f.accumulator)));
  if (f.f32_wire) fprintf(text, ", f32 on the wire");
  if (rooted && !f.uneven) fprintf(text, ", root %u", (unsigned)f.root);
}

void weft_describe_call(const uint64_t call[2], char *words, size_t capacity) {
  if (weft_describe_message(call, words, capacity)) return;
  if (call[1] == REFUSED_FORM) {
    snprintf(words, capacity, "%s, which was refused", weft_refused_name(call[0]));
    return;
  }
  form f = {.word = call[1]};
  *words = '\0';
  FILE *text = fmemopen(words, capacity, "w");
  if (!text) return;
  int following = f.uneven ? 0 : (int)(call[0] >> GROUP_COUNT_SHIFT);
  if (following) fprintf(text, "a group of %d calls, from ", following + 1);
  describe_arguments(text, call[0] - ((uint64_t)following << GROUP_COUNT_SHIFT), f);
  if (following) return fputc(')', text), (void)fclose(text);
  if (f.algorithm < FIRST_OWN_ID) fprintf(text, ") by %s", or_unknown(weft_built_in_name(f.algorithm)));
  else if (f.algorithm >= FIRST_EPILOGUE_ID)
    fprintf(text, ") by %s", or_unknown(weft_schedule_name(f.algorithm - FIRST_EPILOGUE_ID)));
  else fprintf(text, ") by registered algorithm %d", f.algorithm - FIRST_OWN_ID);
  fprintf(text, " on %u x %u threads", (unsigned)f.blocks, (unsigned)f.threads);
  fclose(text);
}
