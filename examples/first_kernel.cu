/* weft in an ordinary CUDA or HIP program: each rank's kernel computes a vector, and passes it to the next rank.
 * docs/building.md has the commands that build this against an installed weft.
 *
 *   weft run -n 2 ./first_kernel        (or torchrun, mpirun, srun)
 */
#include <stdio.h>
#include <stdlib.h>
#include <weft/device/channel.h>
#include <weft/weft.h>

#ifdef __HIP__
#define cudaDeviceSynchronize hipDeviceSynchronize
#define cudaError_t hipError_t
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaMemcpy hipMemcpy
#define cudaMemcpyDeviceToHost hipMemcpyDeviceToHost
#define cudaSetDevice hipSetDevice
#endif

/* Each rank's part of the window holds the vector that it sends, and then the one that it receives. */
__global__ void pass_on(weft_channel next, weft_channel previous, float *mine, int count, int rank) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) mine[i] = 1000.0f * rank + i;
  __syncthreads();

  weft_group block = weft_block();
  size_t bytes = count * sizeof(float);
  weft_put(block, &next, /*to*/ bytes, /*from*/ 0, bytes);
  weft_signal(block, &next);
  if (!weft_wait(block, &previous)) return; /* weft_comm_status says who did not come */

  for (int i = threadIdx.x; i < count; i += blockDim.x) mine[count + i] *= 2;
}

static void check(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s: %s\n", weft_status_name(status), weft_last_error());
  exit(1);
}

static void check(cudaError_t error) {
  if (!error) return;
  fprintf(stderr, "%s\n", cudaGetErrorString(error));
  exit(1);
}

int main() {
  enum { COUNT = 1000 };
  weft_placement placement;
  int devices;
  check(weft_placement_get(&placement));
  check(cudaGetDeviceCount(&devices));
  check(cudaSetDevice(placement.local_rank % devices));

  weft_comm *comm;
  weft_window *window;
  check(weft_comm_create(NULL, &comm));
  check(weft_window_alloc(comm, 2 * COUNT * sizeof(float), &window));

  /* A channel works both ways, so two ranks need only one. */
  int rank = weft_comm_rank(comm), ranks = weft_comm_ranks(comm);
  int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, peers[] = {next, previous};
  int count = next == previous ? 1 : 2;
  weft_channel channels[2];
  check(weft_channels_create(window, count, peers, channels));

  float *mine = (float *)weft_window_local(window), received[COUNT];
  pass_on<<<1, 256>>>(channels[0], channels[count - 1], mine, COUNT, rank);
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  check(weft_comm_status(comm));

  check(cudaMemcpy(received, mine + COUNT, sizeof received, cudaMemcpyDeviceToHost));
  int wrong = 0;
  for (int i = 0; i < COUNT; i++) wrong += received[i] != 2 * (1000.0f * previous + i);
  printf("rank %d has %d wrong values of %d from rank %d\n", rank, wrong, COUNT, previous);
  weft_comm_destroy(comm);
  return wrong != 0;
}
