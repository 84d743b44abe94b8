/* The OCP types against CUDA's header, which has no others. They differ in one way: its saturating mode makes
 * infinity the largest e5m2, whereas weft keeps it infinite. */
#include <criterion/criterion.h>
#include <math.h>
#include <weft/device/convert.h>

#include "tests/device/cuda_fp8_calls.h"
#include "tests/harness/model.h"

static void compare(uint32_t bits, weft_type to, weft_type from) {
  uint8_t ours, theirs = cuda_encode(bits, to, from);
  weft_convert(&ours, to, &bits, from, 1);
  if (ours != theirs + (to == WEFT_E5M2 && isinf(decode(bits, from))))
    cr_assert_fail("%s %#x becomes %s %#x, but %#x in CUDA", weft_type_name(from), bits, weft_type_name(to), ours,
                   theirs);
}

Test(cuda_fp8, encodes_alike_but_for_infinity) {
  for (weft_type to = WEFT_E4M3; to <= WEFT_E5M2; to++) {
    for (uint32_t code = 0; code < 1 << 16; code++) {
      compare(code, to, WEFT_F16);
      compare(code, to, WEFT_BF16);
      for (int step = -1; step <= 1; step++) compare((code << 16) + step, to, WEFT_F32);
    }
  }
}

Test(cuda_fp8, decodes_alike) {
  for (weft_type from = WEFT_E4M3; from <= WEFT_E5M2; from++) {
    for (uint32_t code = 0; code < 256; code++) {
      uint16_t ours;
      weft_convert(&ours, WEFT_F16, &code, from, 1);
      cr_expect_eq(ours, cuda_decode(code, from), "%s %#x", weft_type_name(from), code);
    }
  }
}
