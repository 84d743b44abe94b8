/* What the tests of channels share: a window with a channel on it, and the ways by which that may go.
 *
 * A way is a transport, perhaps with ":staged" or ":host" for its windows' memory. WEFT_TEST_TRANSPORT lists the ways
 * to test, with commas; the default is all that need no special hardware. WEFT_TEST_SMALL is for slow machines. */
#pragma once

#include "tests/harness/ranks.h"
#include "tests/runtime/channel_kernels.h"

/* Which ways a test is for. */
typedef enum ways {
  EVERY_WAY,
  POLLING_WAYS, /* ThreadSanitizer takes a kernel's polling of memory that a stream copies to for a race */
  PORT_WAYS,
  NETWORK_WAYS,
} ways;

void run_each(ways which, job j, const char *text);

#define RUN_EACH(...) run_each(EVERY_WAY, (job){__VA_ARGS__}, #__VA_ARGS__)
#define RUN_EACH_POLLING(...) run_each(POLLING_WAYS, (job){__VA_ARGS__}, #__VA_ARGS__)
#define RUN_EACH_PORT(...) run_each(PORT_WAYS, (job){__VA_ARGS__}, #__VA_ARGS__)
#define RUN_EACH_NETWORK(...) run_each(NETWORK_WAYS, (job){__VA_ARGS__}, #__VA_ARGS__)

bool is_small(void);

/* What follows is for the ranks. Outside run_each, the setting WEFT_TEST_WAY chooses, or else weft. */

/* Gives the ranks a fresh comm, and clears the board's flag. */
void rejoin(rank *r);

weft_window *make_window(const rank *r, size_t bytes);
weft_channel make_channel(weft_window *window, int peer);

typedef struct rig {
  rank *r;
  weft_window *window;
  char *memory;
  weft_channel channel; /* to the other rank of a pair, or else to this one */
  report *found;
  int threads;
} rig;

rig rig_up(rank *r, size_t bytes);

void launch(const rig *g, const weft_kernel *kernel, int blocks, const void *args);

/* Waits for the kernel, which must have found nothing wrong. Returns how many threads saw a wait fail. */
uint64_t finish(const rig *g);

/* Both of the above. */
uint64_t run(const rig *g, const weft_kernel *kernel, int blocks, const void *args);

uint64_t perform(const rig *g, act_args args);

#define PERFORM(g, ...) perform(g, (act_args){.who = __VA_ARGS__})

/* For a test of the deadline, whose set-up must not be hurried by it. */
void shorten_deadline(const rank *r, uint32_t milliseconds);
