/* A comm's ranks by domain. Within a domain they have the comm's order, and a rank's index is its position there. */
#pragma once

#include <weft/comm.h>

/* Lists a domain's ranks, and returns how many it has. */
int weft_domain_members(const weft_comm *comm, int domain, int members[WEFT_MAX_DOMAIN]);

int weft_index_in_domain(const weft_comm *comm, int rank);

/* Lists all ranks, domain by domain. `starts` gets where each domain's begin, and then the number of ranks. */
void weft_sort_by_domain(const weft_comm *comm, int *order, int *starts);
