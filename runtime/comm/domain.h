/* A comm's domains: the sets of ranks that can load and store each other's memory. */
#pragma once

#include "runtime/state/comm.h"

/* Collective. Finds the domains, and leaves a control block mapped throughout this rank's. */
weft_status weft_domain_form(weft_comm *comm);
