/* A program outside the checkout, which has only the installed tree. */
#include <stdio.h>
#include <weft/coll.h>
#include <weft/collectives/steps.h>
#include <weft/device/channel.h>
#include <weft/weft.h>

static weft_status sum_ranks(int *sum) {
  weft_comm *comm;
  weft_coll *coll;
  WEFT_TRY(weft_comm_create(NULL, &comm));
  WEFT_TRY(weft_coll_create(comm, NULL, &coll));
  *sum = weft_comm_rank(comm) + 1;
  return weft_allreduce(coll, sum, sum, 1, WEFT_I32, WEFT_SUM, NULL, NULL);
}

int main(void) {
  int sum;
  if (sum_ranks(&sum) != WEFT_OK) return puts(weft_last_error()), 1;
  printf("sum %d\n", sum);
  return 0;
}
