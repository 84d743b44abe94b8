/* A call's descriptor in words, for error messages and `weft status`. */
#pragma once

#include <weft/journal.h>

weft_describe_fn weft_describe_call;
