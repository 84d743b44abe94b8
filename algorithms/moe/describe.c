/* Puts calls, and the kernels' own faults, into words. */
#include <stdio.h>

#include "algorithms/moe/moe.h"

typedef struct words {
  char text[128];
} words;

const char *weft_moe_call_name(moe_call call) { return call == MOE_DISPATCH_CALL ? "dispatch" : "combine"; }

static bool is_refusal(uint64_t call_tag) { return call_tag % (1 << MOE_TAG_SIZE_SHIFT) == MOE_REFUSAL; }

static words describe_tag(uint64_t call_tag) {
  static const char *const calls[1 << MOE_TAG_SIZE_SHIFT] = {
      [MOE_COMBINE] = "combines",
      [MOE_BF16_DISPATCH] = "dispatches bf16",
      [MOE_E4M3_DISPATCH] = "dispatches e4m3",
      [MOE_DIRECT_BF16_DISPATCH] = "dispatches directly bf16",
      [MOE_DIRECT_E4M3_DISPATCH] = "dispatches directly e4m3",
      [MOE_POWER_OF_TWO_DISPATCH] = "dispatches, with scales that are powers of two, e4m3",
  };
  uint64_t kind = call_tag % (1 << MOE_TAG_SIZE_SHIFT),
           size = call_tag % (1 << MOE_TAG_REST_SHIFT) >> MOE_TAG_SIZE_SHIFT;
  uint64_t rest = call_tag >> MOE_TAG_REST_SHIFT;
  words said;
  if (is_refusal(call_tag)) snprintf(said.text, sizeof said.text, "had its %s refused", weft_moe_call_name(size));
  else if (!calls[kind])
    snprintf(said.text, sizeof said.text, "routes by %s to %lu of %lu experts", rest % 2 ? "expert" : "rank", rest / 2,
             size);
  else snprintf(said.text, sizeof said.text, "%s rows of %lu%s", calls[kind], 8 * size, rest ? " by a handle" : "");
  return said;
}

void weft_moe_describe(const uint64_t call[2], char *text, size_t capacity) {
  uint64_t steps = call[0] % (1UL << MOE_SENDS_SHIFT) >> 32, moves = steps & (MOE_SEND | MOE_RECEIVE),
           tokens = call[1] >> 32;
  words rows = describe_tag((uint32_t)call[0]), routes = describe_tag((uint32_t)call[1]);
  const char *half = moves == MOE_SEND ? "send" : moves == MOE_RECEIVE ? "receive" : "moe";
  if (is_refusal(call[0])) snprintf(text, capacity, "moe(%s)", rows.text);
  else if (moves) snprintf(text, capacity, "%s(%s; %lu tokens, %s)", half, rows.text, tokens, routes.text);
  else snprintf(text, capacity, "%s(%lu tokens, %s)", steps ? "route" : "layout", tokens, routes.text);
}

static weft_status explain_other_call(int rank, uint64_t call_tag, int peer, uint64_t peer_tag) {
  return WEFT_ERROR(WEFT_MISMATCH, "rank %d %s, but rank %d %s; %s", rank, describe_tag(call_tag).text, peer,
                    describe_tag(peer_tag).text,
                    is_refusal(call_tag) || is_refusal(peer_tag)
                        ? "mend what the refused call's error names"
                        : "make the same calls in the same order on every rank");
}

weft_status weft_moe_explain(int rank, int peer, const uint64_t detail[4]) {
  switch ((moe_fault)detail[0]) {
    case MOE_BAD_ROUTE:
      return WEFT_ERROR(WEFT_INVALID, "token %lu of rank %d has the route %ld; give an expert from 0 to %lu, or -1",
                        detail[1], rank, (int64_t)detail[2], detail[3] - 1);
    case MOE_REPEATED_ROUTE:
      return WEFT_ERROR(WEFT_INVALID, "token %lu of rank %d names expert %lu twice; put -1 in the place of one",
                        detail[1], rank, detail[2]);
    case MOE_CHANGED_ROUTE:
      return WEFT_ERROR(WEFT_INVALID,
                        "token %lu of rank %d has the route %ld in a combine, but had another in its dispatch; give "
                        "the same routes, or -1",
                        detail[1], rank, (int64_t)detail[2]);
    case MOE_TOO_MANY_TOKENS:
      return WEFT_ERROR(
          WEFT_INVALID,
          "rank %d sends %lu tokens, but rank %d expects at most %lu; give every rank the same max_tokens", peer,
          detail[1], rank, detail[2]);
    case MOE_TOO_MANY_ROWS:
      return WEFT_ERROR(WEFT_INVALID, "rank %d has %lu rows in this batch, but its arrays have %lu; make them larger",
                        rank, detail[1], detail[2]);
    case MOE_BAD_HANDLE:
      return WEFT_ERROR(
          WEFT_INVALID,
          "rank %d gave a handle that is not its batch's; route the batch first on this moe, and keep its shape", rank);
    case MOE_OTHER_BATCH:
      return WEFT_ERROR(WEFT_MISMATCH,
                        "rank %d %s of batch %lu, but rank %d %s of batch %lu; give every rank the same batch's handle",
                        rank, describe_tag(detail[1]).text, detail[2], peer, describe_tag(detail[1]).text, detail[3]);
    default: return explain_other_call(rank, detail[1], peer, detail[2]);
  }
}

/* Whether the first call's rank has sent something that the second's has not. Slots keep ranks within a few calls. */
static bool is_ahead(uint64_t call, uint64_t other) {
  for (int shift = MOE_SENDS_SHIFT; shift < MOE_SENDS_SHIFT + MOE_SEND_KINDS * MOE_SENDS_BITS;
       shift += MOE_SENDS_BITS) {
    uint64_t lead = ((call >> shift) - (other >> shift)) % (1 << MOE_SENDS_BITS);
    if (lead && lead <= 4 * MOE_SLOTS) return true;
  }
  return false;
}

/* Of two ranks that send in the same order only one can be ahead, wherever they lay out or only receive. */
weft_status weft_moe_compare(int rank, int peer, const uint64_t calls[4]) {
  if (!is_ahead(calls[0], calls[2]) || !is_ahead(calls[2], calls[0])) return WEFT_OK;
  return explain_other_call(rank, (uint32_t)calls[0] ?: (uint32_t)calls[1], peer,
                            (uint32_t)calls[2] ?: (uint32_t)calls[3]);
}
