/* The drop-in's declarations, against NVIDIA's nccl.h. */
#include "tests/nccl/layout.h"

#include "bindings/nccl/abi.h"
#include "tests/harness/ranks.h"

Test(layout, is_nccls) {
  static const fact own[] = FACTS;
  if (!toolkit_facts) lacks_tool("a CUDA toolkit, and the nccl.h of NCCL 2.32.7 in it or under NCCL_HOME");
  for (size_t i = 0; own[i].name; i++)
    cr_expect_eq(own[i].value, toolkit_facts[i].value, "%s is %ld, not %ld", own[i].name, own[i].value,
                 toolkit_facts[i].value);
  cr_expect_arr_eq(&weft_nccl_unset_config, toolkit_config, sizeof weft_nccl_unset_config);
  cr_expect_arr_eq(&weft_nccl_unset_call_config, toolkit_call_config, sizeof weft_nccl_unset_call_config);
  cr_expect_arr_eq(&weft_nccl_unset_estimate, toolkit_estimate, sizeof weft_nccl_unset_estimate);
}
