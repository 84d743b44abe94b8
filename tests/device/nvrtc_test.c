/* NVRTC has no C library, and gets only weft's include path. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/device/header_list.h"
#include "tests/harness/ranks.h"

static void compile(const char *source) {
  nvrtcProgram program;
  char path[1100];
  size_t log_bytes;
  snprintf(path, sizeof path, "-I%s", include_path());
  cr_assert_eq(nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL), NVRTC_SUCCESS);
  nvrtcResult result = nvrtcCompileProgram(program, 2, (const char *[]){"-arch=sm_90", path});
  cr_assert_eq(nvrtcGetProgramLogSize(program, &log_bytes), NVRTC_SUCCESS);
  char *log = calloc(log_bytes + 1, 1);
  nvrtcGetProgramLog(program, log);
  cr_expect(result == NVRTC_SUCCESS && !*log, "%.80s:\n%s", source, log);
  free(log);
  nvrtcDestroyProgram(&program);
}

Test(nvrtc, compiles_each_device_header_alone) { for_each_header(false, compile); }

Test(nvrtc, compiles_kernels_that_make_every_kind_of_call) {
  static char source[16384];
  cr_assert_eq(shell(source, sizeof source, "cat tests/device/probes.c"), 0);
  compile(source);
  compile(
      "#include <weft/device/scale.h>\n"
      "WEFT_KERNEL(scale, weft_pair, a) {\n"
      "  float *values = (float *)a.low, most = weft_absolute_max(weft_block(), values, 8);\n"
      "  weft_quantize((void *)a.high, WEFT_E4M3, values, 8, weft_scaling_for(most, WEFT_E4M3, true));\n"
      "}\n");
}
