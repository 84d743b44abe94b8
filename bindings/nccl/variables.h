/* NCCL's variables, from where NCCL takes them and by its rules for a value. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What NCCL's configuration files give for the variable, or NULL. It lasts until this thread's next call.
 * weft_setting gives the same for a variable that the environment lacks. */
const char *weft_nccl_variable_in_files(const char *name);

/* The variable's number, or `otherwise` if it is unset or does not start with one. It may be hexadecimal or octal. */
int64_t weft_nccl_number(const char *name, int64_t otherwise);
