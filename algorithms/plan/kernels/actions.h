/* An action is a step with its lengths worked out, and the choice made of the loop that is to move it. A step whose
 * pairs do not all go together is several actions. */
#pragma once

#include <weft/device/path.h>

#include "algorithms/plan/kernels/executor.h"

/* A file that makes a kernel defines VARIANT as one of these before it includes anything. Were it an argument, nvcc
 * would carry every variant's loops through all its inlining, for each kernel, and take minutes. */
enum { FOR_PACKETS, FOR_BULK, FOR_ALL };

/* What a segment's steps take, and who takes them. */
typedef struct extent {
  size_t bytes, chunk; /* of each part in this round, and of a full chunk */
  size_t start, span;  /* in each chunk */
  uint32_t threads;
  bool staged, aligned;
} extent;

/* The form of a move is one of these, plus its number of sources if that is at most 8. Other steps have their kind. */
enum {
  FIRST_MOVE = 8,
  PAIRS = FIRST_MOVE,
  PACKS = PAIRS + 9,
  UNPACKS = PACKS + 9,
  TO_ONE = UNPACKS + 9,    /* from packets, to one plain target */
  TO_AS_MANY = TO_ONE + 9, /* from packets, to a plain target and then packets; or all plain, for eight */
  TO_ANY = TO_AS_MANY + 9,
};

enum { PAIRED = 2 * AWAITS_DESCRIPTORS }; /* one more flag */

typedef struct __attribute__((aligned(16))) action {
  uint32_t form, flags;
  uint32_t from, to; /* its first source and target; or where its channels start and end */
  size_t bytes, end; /* the second is how far the fast half may go */
  uint16_t sources, targets, own_source, own_target;
  uint32_t writer;    /* of its first source */
  uint32_t next_pair; /* where the step goes on, or 0 */
} action;

WEFT_INLINE size_t length_of(extent taken, uint32_t column) {
  size_t chunk = weft_slice_bytes(taken.chunk, taken.bytes, (int)column);
  return weft_slice_bytes(taken.span, chunk > taken.start ? chunk - taken.start : 0, 0);
}

/* How many pairs from `first` on go together. Long ones go alone unless there is a loop for their number, since a lone
 * copy has more loads in flight. */
WEFT_INLINE uint32_t pairs_together(const segment *p, extent taken, segment_step s, uint32_t first, size_t bytes) {
  bool is_long = VARIANT == FOR_BULK && bytes > (size_t)taken.threads * 16 * WEFT_IN_FLIGHT / 2;
  if (VARIANT == FOR_ALL || s.flags & SCATTERED) return 1;
  if (length_of(taken, s.least_column) == length_of(taken, s.most_column))
    return is_long && s.sources != 2 && s.sources != 4 && s.sources != 8 ? 1 : s.sources;
  uint32_t end = first + 1;
  WEFT_ROLLED
  while (end < s.sources && !is_long && length_of(taken, p->operand[s.first + end].column) == bytes) end++;
  return end - first;
}

WEFT_INLINE uint32_t family_of(action a) {
  uint32_t packets = a.flags & (FROM_PACKETS | TO_PACKETS);
  if (a.flags & PAIRED) return packets == TO_PACKETS ? PACKS : packets ? UNPACKS : PAIRS;
  if (packets == FROM_PACKETS && a.targets == 1) return TO_ONE;
  bool relays = packets ? packets == (FROM_PACKETS | TO_PACKETS) && a.own_target == 0 : a.sources == 8;
  return relays && a.targets == a.sources ? TO_AS_MANY : TO_ANY;
}

/* The part of a step that starts at its pair `first`. */
WEFT_INLINE action action_of(const segment *p, extent taken, uint32_t step, uint32_t first) {
  segment_step s = p->step[step];
  uint32_t from = s.first + first, to = from + s.sources + s.channels;
  action a = {s.kind, s.flags, from, to, 0, 0, s.sources, s.targets, s.own_source, s.own_target, 0, 0};
  if (!s.sources) return a;
  a.bytes = length_of(taken, p->operand[from].column);
  a.writer = p->operand[from].writer;
  if (s.kind > STEP_EACH) return a;
  if (s.kind == STEP_EACH) {
    a.sources = a.targets = pairs_together(p, taken, s, first, a.bytes);
    a.next_pair = (first + a.sources) % s.sources;
    a.own_target = a.sources > 1 ? s.own_target - first : (uint32_t)NO_OPERAND;
    if (a.sources == 1 && first == s.own_target) a.bytes = 0;
    a.flags &= ~SCATTERED;
  }
  bool repacks = !(a.flags & FROM_PACKETS) != !(a.flags & TO_PACKETS);
  if (a.sources == 1 ? a.targets == 1 && repacks : s.kind == STEP_EACH) a.flags |= PAIRED;
  a.form = family_of(a) + (a.sources <= 8 ? a.sources : 0);
  a.end = !taken.aligned ? 0 : a.bytes & ~(size_t)(VARIANT == FOR_PACKETS ? 7 : 15);
  return a;
}
