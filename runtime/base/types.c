#include <weft/support.h>
#include <weft/types.h>

#define NAME(names, index) ((unsigned)(index) < sizeof(names) / sizeof *(names) ? (names)[index] : NULL)

const char *weft_type_name(weft_type type) {
  static const char *const names[] = {"f32",           "f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3b15",
                                      "e4m3b15finite", "f64", "i8",   "u8",   "i32",  "u32",      "i64",      "u64"};
  return NAME(names, type);
}

const char *weft_op_name(weft_op op) {
  static const char *const names[] = {"sum", "product", "min", "max", "average", "premultiplied_sum"};
  return NAME(names, op);
}

const char *weft_collective_name(weft_collective collective) {
  static const char *const names[] = {"allreduce", "allgather", "reduce_scatter", "broadcast", "reduce",
                                      "gather",    "scatter",   "alltoall",       "barrier"};
  return NAME(names, collective);
}

weft_status weft_reduction_check(weft_reduction how) {
  WEFT_REQUIRE(weft_type_name(how.type), "%d is not a weft_type", how.type);
  WEFT_REQUIRE(weft_op_name(how.op), "%d is not a weft_op", how.op);
  WEFT_REQUIRE((unsigned)how.accumulation <= WEFT_ACCUMULATE_F32, "%d is not a weft_accumulation", how.accumulation);
  weft_type asked = how.accumulation == WEFT_ACCUMULATE_F16 ? WEFT_F16 : WEFT_F32;
  WEFT_REQUIRE(
      how.accumulation < WEFT_ACCUMULATE_F16 || weft_accumulator(how) == asked,
      "%s cannot accumulate in %s, which does not hold all of its values; ask for automatic or native accumulation",
      weft_type_name(how.type), weft_type_name(asked));
  return WEFT_OK;
}
