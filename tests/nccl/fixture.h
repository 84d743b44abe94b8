/* NCCL's calls, as a program finds them in a library. */
#pragma once

#include <string.h>

#include "bindings/nccl/abi.h"
#include "tests/collectives/fixture.h"

#define DROP_IN "bindings/nccl/libnccl.so.2"
#define EXTENDED "tests/nccl/libextended.so"

/* Each suite's own. NULL if the drop-in is linked into the suite, and so can use its streams on the CPU target. */
extern const char *library_path;

void *nccl_symbol(const char *name);

#define NCCL(name, ...) ((__typeof__(name) *)nccl_symbol(#name))(__VA_ARGS__)

void expect_result(const char *file, int line, ncclResult_t got, ncclResult_t wanted, const char *words);

#define GIVES(result, name, ...) expect_result(__FILE__, __LINE__, NCCL(name, __VA_ARGS__), result, NULL)
#define DONE(name, ...) GIVES(ncclSuccess, name, __VA_ARGS__)
#define REFUSED(result, words, name, ...) expect_result(__FILE__, __LINE__, NCCL(name, __VA_ARGS__), result, words)

/* Gives the rank its device, a stream that the drop-in can use, and its domain. */
void take_place(rank *r);

/* Collective. */
ncclUniqueId share_id(rank *r);

/* For NCCL_COMM_ID: loopback, and a port that nobody has. */
const char *free_address(void);

/* take_place, and a comm of all ranks. `config` may be NULL. */
ncclComm_t join(rank *r, ncclConfig_t *config);

/* Calls the trial's collective. An operator that it makes is destroyed before it returns. */
ncclResult_t call_trial(const fixture *f, const trial *t, ncclComm_t comm);

/* Every collective once, on some of the types and operators. */
void check_every_collective(const fixture *f, ncclComm_t comm);

/* Device memory for `count` words, the i-th of which is `first` + i. */
int64_t *words_from(const rank *r, int64_t first, size_t count);
void expect_words(const rank *r, const int64_t *words, int64_t first, size_t count);

/* The sum of `mine` over the comm's ranks. */
int64_t sum_over(const rank *r, ncclComm_t comm, int64_t mine);

/* Whether the work that was queued behind a call has set the word. */
bool has_passed(const int64_t *word);

/* Each rank sends to every rank and to itself, twice in one group. */
void exchange_with_all(const rank *r, ncclComm_t comm, size_t count);

/* Poll until the comm is no longer in progress, or until it has failed. */
ncclResult_t await_ready(ncclComm_t comm);
ncclResult_t await_error(ncclComm_t comm);

/* Between these, this process's standard error is kept. The second returns it. */
void listen_to_stderr(void);
const char *stderr_heard(void);

#define HEARD(log, words) EXPECT_THAT(strstr(log, words), "no \"%s\" in:\n%s", words, log)
