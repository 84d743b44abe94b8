#include "algorithms/common/resident.h"

#include <stdatomic.h>
#include <sys/param.h>

enum { WAITING_KERNELS = 3 }; /* of one rank, on as many comms */

/* A comm of a few ranks cannot see the others that share their device, but a larger comm of this process can. */
static int most_ranks_per_device(const weft_comm *comm) {
  static atomic_int most;
  int known = most, ranks = weft_comm_topology(comm)->ranks_per_device;
  while (known < ranks && !atomic_compare_exchange_weak(&most, &known, ranks)) {
  }
  return MAX(known, ranks);
}

/* Blocks are spread over the SMs, and a matrix product's needs one to itself. So blocks count, whatever their size, and
 * those that wait leave a sixteenth of the SMs empty: for the work that a late rank must do before it can come. */
int weft_resident_blocks(const weft_comm *comm, int processors) {
  return MAX(1, processors * 15 / 16 / MAX(WAITING_KERNELS, most_ranks_per_device(comm) - 1));
}
