/* Journals are flight recorders, in which kernels note their calls for `weft status` and for the log of a failure. A
 * coll has two, and <weft/device/journal.h> says what a kernel of yours does with one. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>

typedef struct weft_journal_options {
  size_t size;                /* sizeof(weft_journal_options) */
  const char *name;           /* for its calls as a whole, such as "halo exchanges"; up to 31 bytes */
  weft_describe_fn *describe; /* called on the comm's own thread; NULL shows a call's two words as numbers */

  /* All ranks open such journals in the same order and make the same calls, none of which ends on one rank before it
   * has begun on all. A rank that is behind can then be named as such. */
  bool together;

  /* Notes stay on the device until a wait has lasted or a kernel has failed, so that no fence of a short kernel waits
   * for a store across the bus. The host must then call weft_journal_launched; and if the calls are `together`, each
   * must first await its domain with WEFT_WAIT_CALL, as a turn does. */
  bool deferred;

  /* An epoch word, still zero, that the kernels advance once a call anyway; they then leave weft_journal_end out.
   * It must last until the journal is closed. With NULL the journal has its own. */
  uint64_t *epoch;

  /* For journals that all ranks open in the same order, but whose calls are not `together`; may be NULL. Once this rank
   * and a peer have both waited for half a second, the comm's own thread passes it the two words of each one's latest
   * call, this rank's first. An error fails the comm. */
  weft_explain_fn *compare;
} weft_journal_options;

/* Local, and a set-up call. The journal is passed to kernels by value. Those of one name are shown with numbers. */
WEFT_API weft_status weft_journal_open(weft_comm *comm, const weft_journal_options *options, weft_journal *journal);

/* Local, once the journal's kernels have ended; weft_comm_destroy does it too. One that is all zero is ignored. */
WEFT_API void weft_journal_close(weft_comm *comm, const weft_journal *journal);

/* Follows each launch, with the words that the kernel will note. It tells a call that the host has not launched from
 * one that the device has not reached, until one is captured in a graph. For one thread at a time. */
WEFT_API void weft_journal_launched(weft_comm *comm, const weft_journal *journal, uint64_t word0, uint64_t word1,
                                    weft_stream stream);
