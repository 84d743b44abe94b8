#include "algorithms/common/domains.h"

int weft_domain_members(const weft_comm *comm, int domain, int members[WEFT_MAX_DOMAIN]) {
  int count = 0;
  for (int r = 0; r < weft_comm_ranks(comm); r++)
    if (weft_comm_domain(comm, r) == domain) members[count++] = r;
  return count;
}

int weft_index_in_domain(const weft_comm *comm, int rank) {
  int index = 0;
  for (int r = 0; r < rank; r++) index += weft_comm_domain(comm, r) == weft_comm_domain(comm, rank);
  return index;
}

void weft_sort_by_domain(const weft_comm *comm, int *order, int *starts) {
  int ranks = weft_comm_ranks(comm), domains = weft_comm_topology(comm)->domains;
  for (int d = 0; d <= domains; d++) starts[d] = 0;
  for (int r = 0; r < ranks; r++) starts[weft_comm_domain(comm, r)]++;
  for (int d = 1; d <= domains; d++) starts[d] += starts[d - 1];
  for (int r = ranks; r--;) order[--starts[weft_comm_domain(comm, r)]] = r;
}
