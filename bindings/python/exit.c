/* Ends the process when a comm fails. It is in C because the thread that has the GIL may be waiting for the very
 * kernel that holds. */
#include <unistd.h>
#include <weft/comm.h>
#include <weft/support.h>

/* A weft_failure_fn whose context is the comm. An abort would let later kernels run, and exit handlers wait for the
 * device, so there is neither. */
void weft_python_exit(void *comm, weft_status status) {
  weft_log(WEFT_LOG_ALWAYS, "rank %d ends its process, because its comm has failed. %s: %s", weft_comm_rank(comm),
           weft_status_name(status), weft_last_error());
  _exit(1);
}
