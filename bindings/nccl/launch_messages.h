#pragma once

#include "bindings/nccl/batch.h"

/* Launches all the messages that a batch has for one comm, or takes their turns if they have been refused. */
weft_status weft_nccl_launch_messages(batch b);
