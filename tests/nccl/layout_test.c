/* The drop-in's declarations, against the CUDA toolkit's nccl.h. */
#include "tests/nccl/layout.h"

#include <criterion/criterion.h>

#include "bindings/nccl/abi.h"

Test(layout, is_nccls) {
  static const fact own[] = FACTS;
  if (!toolkit_facts) cr_skip_test("this needs a CUDA toolkit with the header of NCCL 2.28.9");
  for (size_t i = 0; own[i].name; i++)
    cr_expect_eq(own[i].value, toolkit_facts[i].value, "%s is %ld, not %ld", own[i].name, own[i].value,
                 toolkit_facts[i].value);
  cr_expect_arr_eq(&weft_nccl_unset_config, toolkit_config, sizeof weft_nccl_unset_config);
  cr_expect_arr_eq(&weft_nccl_unset_estimate, toolkit_estimate, sizeof weft_nccl_unset_estimate);
}
