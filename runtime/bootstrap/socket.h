/* Framed messages over non-blocking sockets, and a socket server that serves many such sockets from one thread.
 * Nothing here waits for any one peer, so a stray connection costs the others nothing. */
#pragma once

#include <poll.h>
#include <pthread.h>

#include "runtime/base/address.h"

enum { WEFT_MAX_MESSAGE = 1 << 30 };

typedef enum weft_frame_kind {
  WEFT_FRAME_JOIN = 0x77660401, /* the numbers name the protocol's version, and match no other protocol's start */
  WEFT_FRAME_CHALLENGE,         /* a caller asks for one with no data, and must then answer it in its join */
  WEFT_FRAME_TABLE,             /* the tag and the note are the host's proof */
  WEFT_FRAME_QUESTION,          /* about a shrink; a referral or a failure answers it */
  WEFT_FRAME_REFERRAL,          /* the data is the address at which to join instead */
  WEFT_FRAME_HELLO,
  WEFT_FRAME_DATA,
  WEFT_FRAME_FAILURE, /* the tag is the status, the note 1 + the rank to blame or 0, and the data the message */
  WEFT_FRAME_BEAT,
  WEFT_FRAME_ROLL_CALL,
  WEFT_FRAME_PRESENT, /* from a rank, the tag counts its steps; from a rendezvous, the data names the missing */
  WEFT_FRAME_INQUIRY, /* from `weft status`; the data is the rank's pass */
  WEFT_FRAME_REPORT,
  WEFT_FRAME_NOTICE, /* the data is for the mesh's observer */
  WEFT_FRAME_GOODBYE,
} weft_frame_kind;

typedef struct weft_header {
  uint32_t kind, bytes;
  uint64_t tag;
  uint64_t note;
} weft_header;

typedef struct weft_frame {
  struct weft_frame *next;
  size_t done; /* how much of the header and data has been read or written */
  weft_header header;
  char data[];
} weft_frame;

typedef struct weft_socket {
  struct weft_socket *next;
  int fd;
  int peer; /* -1 until it has shown the secret; such a socket may send only small frames, and not stay long */
  weft_header header;
  size_t header_read;
  weft_frame *reading, *writing, *last_writing;
  uint64_t queued, written; /* frames */
  int64_t quiet_ms;         /* since anything arrived, by weft_now_ms */
  bool heard;               /* anything has arrived */
  bool dropped;             /* by the owner: it is closed at the end of the round, with no word to on_close */
  int error;
} weft_socket;

typedef struct weft_socket_server {
  int listener, waker; /* -1 for none */
  weft_socket *sockets;
  int64_t served_ms;
  void *owner;
  void (*on_frame)(void *owner, weft_socket *sock, weft_frame *frame); /* takes the frame */
  void (*on_close)(void *owner, weft_socket *sock);                    /* sock->error is 0 for an orderly end */
} weft_socket_server;

/* Takes `fd`, also on failure. */
weft_status weft_socket_server_add(weft_socket_server *server, int fd, int peer, weft_socket **sock);

/* Waits up to `timeout_ms`, with `lock` released unless it is NULL, and then does what can be done. */
weft_status weft_socket_server_serve(weft_socket_server *server, int timeout_ms, pthread_mutex_t *lock);

/* Whether any peer's socket has frames left to write. */
bool weft_socket_server_busy(const weft_socket_server *server);

void weft_socket_server_close(weft_socket_server *server);

/* Queues a copy of the frame and writes what the socket takes. A failure shows later, as the socket's closing. */
void weft_socket_send(weft_socket *sock, weft_header header, const void *data);

/* The error that has ended a socket, as one of this rank's own. */
weft_status weft_socket_error(const weft_socket *sock);

void weft_socket_send_failure(weft_socket *sock, weft_status status, int blamed, const char *message);

/* Makes a failure frame this thread's last error, and returns its status. */
weft_status weft_frame_failure(const weft_frame *frame);

/* The rank that it blames, if that is one of `ranks`; or -1. */
static inline int weft_frame_blamed(const weft_frame *frame, int ranks) {
  return frame->header.note <= (uint64_t)ranks ? (int)frame->header.note - 1 : -1;
}

/* With `data` NULL, the frame is left to be filled. Returns NULL if memory is short. */
weft_frame *weft_frame_create(weft_header header, const void *data);
void weft_frames_free(weft_frame *frames);
