#include "tests/runtime/strays.h"

#include <unistd.h>

#include "runtime/bootstrap/socket.h"
#include "tests/harness/ranks.h"

int pester_own_ports(void) {
  struct {
    weft_header header;
    char key[16];
  } wrong_key = {{WEFT_FRAME_HELLO, 16, 1, 0}, ""}, failure = {{WEFT_FRAME_FAILURE, 16, WEFT_ABORTED, 0}, "forged"},
    huge = {{WEFT_FRAME_DATA, UINT32_MAX, 0, 0}, ""};
  const struct iovec calls[] = {{"", 0},
                                {"abc", 3},
                                {"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", 35},
                                {&wrong_key, sizeof wrong_key},
                                {&failure, sizeof failure},
                                {&huge, sizeof huge}};
  int found = 0;
  for (int fd = 3; fd < 1024; fd++) {
    struct sockaddr_in address = {0};
    int listening = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){sizeof listening}) || !listening) continue;
    if (getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) || address.sin_family != AF_INET)
      continue;
    found++;
    for (size_t i = 0; i < 2 * sizeof calls / sizeof *calls; i++) {
      int stray = socket(AF_INET, SOCK_STREAM, 0);
      EXPECT(connect(stray, (struct sockaddr *)&address, sizeof address) == 0);
      send(stray, calls[i / 2].iov_base, calls[i / 2].iov_len, MSG_NOSIGNAL);
      if (i % 2) close(stray); /* the others stay open, and silent */
    }
  }
  return found;
}
