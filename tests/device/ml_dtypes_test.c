/* The OCP and fnuz types against ml_dtypes. They differ in two ways:
 *  - Where ml_dtypes overflows to NaN or infinity, weft saturates. Only an infinite input stays so, in e5m2.
 *  - A type with several NaN codes gets 0x7f from weft, and any of them from ml_dtypes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/device/convert.h>

#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

static const char *const names[] = {[WEFT_F32] = "float32",
                                    [WEFT_F16] = "float16",
                                    [WEFT_BF16] = "bfloat16",
                                    [WEFT_E4M3] = "float8_e4m3fn",
                                    [WEFT_E5M2] = "float8_e5m2",
                                    [WEFT_E4M3_FNUZ] = "float8_e4m3fnuz",
                                    [WEFT_E5M2_FNUZ] = "float8_e5m2fnuz"};

static bool agrees(uint32_t input, uint32_t ours, uint32_t theirs, weft_type to, weft_type from) {
  double value = decode(input, from), their_value = decode(theirs, to);
  if (isnan(value)) return isnan(their_value) && isnan(decode(ours, to));
  if (isfinite(their_value) || (isinf(value) && isinf(their_value))) return ours == theirs;
  uint32_t largest = to == WEFT_E4M3 ? 0x7e : to == WEFT_E5M2 ? 0x7b : 0x7f;
  return ours == (value < 0 ? largest | 0x80 : largest) && fabs(value) > decode(largest, to);
}

static void compare(const char *python, weft_type to, weft_type from) {
  char command[4096];
  snprintf(command, sizeof command, "'%s' tests/device/ml_dtypes_codes.py %s %s", python, names[to], names[from]);
  FILE *answers = popen(command, "r"); // NOLINT(bugprone-command-processor,*.GenericTaint)
  if (!answers) abort();
  size_t count = 0;
  for (uint32_t answer[2]; fread(answer, sizeof answer, 1, answers) == 1; count++) {
    uint32_t ours = 0;
    weft_convert(&ours, to, &answer[0], from, 1);
    if (!agrees(answer[0], ours, answer[1], to, from))
      cr_assert_fail("%s %#x becomes %s %#x, but %#x in ml_dtypes", names[from], answer[0], names[to], ours, answer[1]);
  }
  cr_assert_eq(pclose(answers), 0);
  cr_assert_eq(count, weft_is_fp8(from) ? 256 : from == WEFT_F32 ? 3 << 16 : 1 << 16);
}

Test(ml_dtypes, agrees_but_for_saturation) {
  const char *python = getenv("WEFT_TEST_PYTHON") ?: "python3";
  char output[256];
  if (shell(output, sizeof output, "'%s' -c 'import ml_dtypes'", python)) lacks_tool("a Python with ml_dtypes");
  for (weft_type wide = WEFT_F32; wide <= WEFT_BF16; wide++)
    for (weft_type fp8 = WEFT_E4M3; fp8 <= WEFT_E5M2_FNUZ; fp8++)
      compare(python, fp8, wide), compare(python, wide, fp8);
}
