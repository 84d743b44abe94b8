#include "algorithms/common/resident.h"

#include <pthread.h>
#include <sys/param.h>

enum { WAITING_KERNELS = 3 }; /* of one rank, on as many comms */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int most_ranks; /* a comm of a few ranks cannot see the others on their device, but a larger one has */
static double taken;

/* All ranks of a device but one can wait at once. More than one of them leave too few SMs for equal parts to be of
 * use, so each object then gets most of what the earlier ones have left. */
int weft_resident_blocks(int processors, int ranks_per_device) {
  pthread_mutex_lock(&lock);
  most_ranks = MAX(most_ranks, ranks_per_device);
  int usable = processors * 15 / 16, blocks = usable / WAITING_KERNELS;
  if (most_ranks > 2) blocks = MIN(blocks, (int)(((double)usable / (most_ranks - 1) - taken) * 3 / 4));
  pthread_mutex_unlock(&lock);
  return MAX(1, blocks);
}

void weft_resident_take(double blocks) {
  pthread_mutex_lock(&lock);
  taken += blocks;
  pthread_mutex_unlock(&lock);
}
