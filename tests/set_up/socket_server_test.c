/* The sweep meets this only by chance, since a caller is greeted on another thread and often after set-up. */
#include <unistd.h>

#include "runtime/bootstrap/socket.h"
#include "tests/harness/ranks.h"
#include "tests/set_up/failing_calls.h"

static void note_greeting(void *greeted, weft_socket *sock, weft_frame *frame) {
  *(bool *)greeted = sock->dropped = true;
  free(frame);
}

/* Returns the call that has failed while one caller was let in, or NULL. */
static const char *greet_a_caller(int passing) {
  bool greeted = false;
  weft_socket_server server = {-1, -1, .owner = &greeted, .on_frame = note_greeting};
  weft_address address = {.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
  int caller = socket(AF_INET, SOCK_STREAM, 0);
  weft_header hello = {WEFT_FRAME_HELLO};
  cr_assert(weft_listen(&address, &server.listener) == WEFT_OK);
  cr_assert(caller >= 0 && connect(caller, &address.any, sizeof address.v4) == 0);
  cr_assert(send(caller, &hello, sizeof hello, 0) == sizeof hello);

  weft_status status = WEFT_OK;
  fail_call_after(passing);
  for (int round = 0; round < 20 && !greeted && status == WEFT_OK; round++)
    status = weft_socket_server_serve(&server, 100, NULL);
  const char *failed = stop_failing();
  cr_expect(greeted || status != WEFT_OK, "when %s failed, the caller was sent away with no error", failed);
  weft_socket_server_close(&server);
  close(caller);
  return failed;
}

Test(a_call_that_fails, in_greeting_a_caller) {
  int passing = 0;
  while (greet_a_caller(passing)) passing++;
  cr_assert(passing > 2);
}
