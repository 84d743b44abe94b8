/* Each header compiles alone, with no warning and only weft's include path. */
#include <stdlib.h>

#include "tests/device/header_list.h"
#include "tests/harness/ranks.h"

static void compile(const char *compiler, const char *source) {
  static char output[8192];
  int status = shell(output, sizeof output, "f=$(mktemp -p \"$TEST_TMPDIR\") && echo '%s' >$f && %s -I%s $f -o $f.out",
                     source, compiler, include_path());
  cr_expect(!status && !*output, "%s, given %s:\n%s", compiler, source, output);
}

static void need(const char *variable, const char *tool) {
  if (!*(getenv(variable) ?: "")) lacks_tool(tool);
}

static void as_c11(const char *source) { compile("gcc -x c -std=c11 -Wall -Wextra -Wshadow -fsyntax-only", source); }
static void as_cuda(const char *source) { compile("$NVCC -x cu -arch=sm_90 -Xcompiler=-Wall,-Wextra -c", source); }

#define HIP "$HIPCC -x hip -include tools/build/old_hip.h -std=c++17 -Wall -Wextra -Wno-unused-command-line-argument "

#define HIP_SIDE(side) HIP "--offload-arch=gfx942 -fsyntax-only --cuda-" side "-only "
#define PRECOMPILED(side) "\"$TEST_TMPDIR\"/" side ".pch"

static void as_hip(const char *source) {
  compile(HIP_SIDE("host") "-include-pch " PRECOMPILED("host"), source);
  compile(HIP_SIDE("device") "-include-pch " PRECOMPILED("device"), source);
}

Test(headers, as_c11) { for_each_header(true, as_c11); }

Test(headers, under_nvcc) {
  need("NVCC", "nvcc");
  for_each_header(true, as_cuda);
}

Test(headers, as_hip) {
  need("HIPCC", "a HIP compiler");
  /* What the compiler includes by itself takes ten times as long as a header. */
  compile(HIP_SIDE("host") "-Xclang -emit-pch -Xclang -o -Xclang " PRECOMPILED("host"), "");
  compile(HIP_SIDE("device") "-Xclang -emit-pch -Xclang -o -Xclang " PRECOMPILED("device"), "");
  for_each_header(true, as_hip);
}

#define PROBES "#include \"tests/device/probes.c\""

/* The assembler alone knows which forms of an instruction there are, and how many registers a kernel needs. */
Test(probes, assemble_without_spills_for_each_nvidia_architecture) {
  need("NVCC", "nvcc");
  compile("$NVCC -x cu -I. -cubin -Xptxas=--warn-on-spills -arch=sm_80", PROBES);
  compile("$NVCC -x cu -I. -cubin -Xptxas=--warn-on-spills -arch=sm_90", PROBES);
  compile("$NVCC -x cu -I. -cubin -Xptxas=--warn-on-spills -arch=sm_100f", PROBES);
  compile("$NVCC -x cu -I. -cubin -arch=sm_120f", PROBES);
}

Test(probes, assemble_for_the_older_amd_architecture_too) {
  need("HIPCC", "a HIP compiler");
  compile(HIP "-I. -O3 -c --offload-arch=gfx90a", PROBES);
}
