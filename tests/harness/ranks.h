/* Runs a test's body on several ranks. They live in fresh processes, since Criterion's assertions and the
 * sanitizers do not survive a fork, and they answer with their exit status alone. */
#pragma once

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <weft/support.h>
#include <weft/weft.h>

enum { MOST_TEST_RANKS = 512 };

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

#ifdef __SANITIZE_THREAD__
#define FINDS_RACES true
#else
#define FINDS_RACES false
#endif

/* Shared by all ranks, whatever becomes of their comm. */
typedef struct board {
  atomic_int arrivals, flag;
  pid_t pids[MOST_TEST_RANKS];
  _Alignas(8) char notes[MOST_TEST_RANKS][256];
} board;

typedef struct rank {
  int index, count;
  long argument;
  weft_options options; /* by which it can join the job */
  weft_comm *comm;      /* a body that destroys it sets it to NULL */
  weft_stream stream;
  board *board;
  int meetings;
} rank;

typedef struct job {
  void (*body)(rank *r);
  int ranks;
  long argument;
  bool processes;          /* otherwise the ranks are threads of one process */
  bool bare;               /* no device, stream or comm is set up */
  const char *settings[4]; /* NAME=value */
  const char *wrapper[10]; /* a command that each process is run through */
  uint64_t killed;         /* a bit for each of the first 64 ranks that is to end by SIGKILL */
  const char *domains;     /* a character for each rank, such as "0011" or "0101"; those that differ are kept apart */
} job;

/* Returns the wait status of the first process to end otherwise than it should, or 0. */
int try_job(job j);

#define RUN(...) cr_assert_eq(try_job((job){__VA_ARGS__}), 0, "the job failed: %s", #__VA_ARGS__)

/* Skips the test, unless WEFT_TEST_NO_SKIPS says that what it lacks should have been installed. */
__attribute__((noreturn)) void lacks_tool(const char *what);

/* Skips the test under MPS, where one client's death takes the others' contexts with it. */
void needs_to_kill(void);

/* Runs a shell command, and returns its exit status. `output` gets the start of both of its outputs. */
int shell(char *output, size_t capacity, const char *format, ...) __attribute__((format(printf, 3, 4)));

bool on_cpu(void);

/* What follows is for the ranks. */

_Noreturn void rank_fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));

void expect_status(const char *file, int line, weft_status got, weft_status wanted, const char *words);

#define EXPECT_THAT(condition, ...) ((condition) ? (void)0 : rank_fail(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT(condition) EXPECT_THAT(condition, "%s does not hold", #condition)
#define OK(call) expect_status(__FILE__, __LINE__, call, WEFT_OK, NULL)

/* The call must return `status`, with `words` in its message. */
#define FAILS(call, status, words) expect_status(__FILE__, __LINE__, call, status, words)

/* A barrier that needs no comm. */
void meet(rank *r);

/* Waits until the board's flag is at least `value`. */
void await_flag(const rank *r, int value);

/* Wait until another rank's process has been stopped by a signal, or has ended. */
void await_stop(pid_t pid);
void await_exit(pid_t pid);

/* Waits for news of a failure, and returns it. */
weft_status await_failure(weft_comm *comm);

/* How many pieces of weft's shared host memory this process has mapped. */
int shared_mappings(void);

void sleep_ms(int milliseconds);

/* These wait for the rank's stream. */
void upload(const rank *r, void *device, const void *host, size_t bytes);
void download(const rank *r, void *host, const void *device, size_t bytes);
uint64_t word_at(const rank *r, const void *device);

int warp_size(const rank *r);

/* A seeded stream of bits. */
static inline uint64_t mix(uint64_t x) {
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93 + 1;
  x = (x ^ x >> 32) * 0xd6e8feb86659fd93;
  return x ^ x >> 32;
}

static inline uint64_t draw(uint64_t *state, uint64_t bound) { return mix(++*state) % bound; }
