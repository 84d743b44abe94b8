/* Data-parallel training that outlives its ranks. Start a rank again in place of one that has died, with the same
 * environment, and the job goes on. kill_and_replace.py does that.
 *
 *   weft run -n 4 train STEPS        (with 0, it trains until every rank has had a SIGTERM)
 */
#include <signal.h>
#include <weft/coll.h>
#include <weft/support.h>
#include <weft/weft.h>

#include "examples/check.h"
#include "examples/elastic/model.h"
#include "examples/elastic/usage.h"

static weft_comm *comm;
static weft_coll *coll;
static model state;
static volatile sig_atomic_t told_to_stop;

/* A death may have let some ranks end a step that others have not, and a newcomer has made none. */
static weft_status take_the_latest_state(void) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm);
  int ranks = weft_comm_ranks(comm), latest = 0;
  long steps[ranks];
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &state.steps, steps, sizeof *steps));
  for (int r = 0; r < ranks; r++)
    if (steps[r] > steps[latest]) latest = r;
  return weft_bootstrap_broadcast(bootstrap, &state, sizeof state, latest);
}

/* A newcomer makes a comm as at the start of a job, and those that have one meet it by growing theirs. */
static weft_status join(void) {
  weft_comm *joined;
  WEFT_TRY(comm ? weft_comm_grow(comm, NULL, &joined) : weft_comm_create(NULL, &joined));
  weft_coll_destroy(coll);
  weft_comm_destroy(comm);
  comm = joined, coll = NULL;
  weft_coll_options small = {sizeof small, .scratch_bytes = 1 << 20, .max_blocks = 1};
  WEFT_TRY(weft_coll_create(comm, &small, &coll));
  return take_the_latest_state();
}

/* The last element counts the ranks that want to stop, so that all stop after the same step. */
static weft_status step(float *on_device, bool *stop) {
  float sums[WEIGHTS + 1];
  find_gradient(&state, weft_comm_rank(comm), sums);
  sums[WEIGHTS] = (float)told_to_stop;
  WEFT_TRY(weft_memcpy(on_device, sums, sizeof sums, NULL));
  WEFT_TRY(weft_allreduce(coll, on_device, on_device, WEIGHTS + 1, WEFT_F32, WEFT_SUM, NULL, NULL));
  WEFT_TRY(weft_coll_synchronize(coll)); /* the weights change only by sums that are whole */
  WEFT_TRY(weft_memcpy(sums, on_device, sizeof sums, NULL) ?: weft_stream_synchronize(NULL));
  descend(&state, sums, weft_comm_ranks(comm));
  *stop = sums[WEIGHTS] == (float)weft_comm_ranks(comm);
  return WEFT_OK;
}

static weft_status train(long steps, float *on_device) {
  WEFT_TRY(join());
  for (bool first = true, stop = false; steps ? state.steps < steps : !stop; first = false) {
    WEFT_TRY(step(on_device, &stop));
    if (first) printf("rank %d has made step %ld\n", weft_comm_rank(comm), state.steps);
  }
  return weft_bootstrap_barrier(weft_comm_bootstrap(comm));
}

static void on_sigterm(int number) { (void)number, told_to_stop = 1; }

int main(int argc, char **argv) {
  char *end;
  long steps = argc == 2 ? strtol(argv[1], &end, 10) : -1;
  if (steps < 0 || end == argv[1] || *end) return fputs("usage: train STEPS\n", stderr), 2;
  signal(SIGTERM, on_sigterm);
  setvbuf(stdout, NULL, _IOLBF, 0);
  weft_placement place;
  int devices;
  float *on_device;
  check(weft_placement_get(&place) ?: weft_device_count(&devices) ?: weft_device_set(place.local_rank % devices));
  check(weft_alloc((WEIGHTS + 1) * sizeof *on_device, (void **)&on_device));

  weft_status status;
  do status = train(steps, on_device);
  while (status == WEFT_PEER_LOST); /* also if a rank dies while the others are replacing an earlier one */
  check(status);

  weft_coll_destroy(coll);
  weft_comm_destroy(comm);
  check(weft_free(on_device));
  printf("rank %d ends after %ld steps with loss %.3g and weights %016lx, and holds %s\n", place.rank, state.steps,
         loss(&state), weft_hash(WEFT_HASH_START, state.weights, sizeof state.weights), describe_usage());
  return 0;
}
