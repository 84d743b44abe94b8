/* A kernel's notes in a journal, or flight recorder, by which `weft status` and the log know its calls even when a
 * graph replays them. Turns make their own. A kernel of yours, with a journal from weft_journal_open, does this:
 *
 *   if (weft_thread_index() == 0) weft_journal_begin(&journal, tokens, 0);
 *   ...
 *   if (ok && weft_thread_index() == 0) weft_journal_end(&journal);
 *
 * The kernels of one journal must not overlap. */
#pragma once

#include <weft/device/epoch.h>
#include <weft/device/pack.h>
#include <weft/watch.h>

/* weft_journal_begin for one thread of the grid, which knows how many calls came `before` this one. */
WEFT_INLINE void weft_journal_note(weft_journal_entry *entries, uint32_t before, uint64_t word0, uint64_t word1) {
  weft_packet16 *entry = (weft_packet16 *)entries[before % WEFT_JOURNAL_CALLS].packets;
  weft_packet16_write(&entry[0], word0, weft_packet_flag(before));
  weft_packet16_write(&entry[1], word1, weft_packet_flag(before));
}

/* One thread of each block calls this first. The journal's weft_describe_fn puts the two words into text. */
WEFT_INLINE void weft_journal_begin(const weft_journal *journal, uint64_t word0, uint64_t word1) {
  if (weft_block_index() == 0)
    weft_journal_note(journal->entries, (uint32_t)weft_epoch_read(journal->epoch), word0, word1);
}

/* The same thread calls this last, unless the block has failed. */
WEFT_INLINE void weft_journal_end(const weft_journal *journal) { weft_epoch_advance(journal->epoch); }

/* Gives the host each journal's count of ended calls, and its notes if they are deferred: others are zero here.
 * A wait that has lasted does this, and so does a kernel that fails. */
WEFT_INLINE void weft_show_journals(const weft_watch *watch) {
  enum { WORDS = WEFT_JOURNAL_CALLS * sizeof(weft_journal_entry) / sizeof(uint64_t) };
  WEFT_ROLLED
  for (uint32_t j = 0; j < WEFT_MAX_JOURNALS; j++) {
    weft_journal_notes *notes = &watch->journals[j];
    const uint64_t *epoch = (const uint64_t *)weft_load_acquire(&notes->epoch_at); /* it was cleared first */
    if (!epoch) continue;
    weft_store_relaxed(&notes->epoch, weft_load_relaxed(epoch));
    WEFT_ROLLED
    for (uint32_t i = 0; i < WORDS; i++) {
      uint64_t word = weft_load_relaxed((const uint64_t *)&watch->deferred[j] + i);
      if (word) weft_store_relaxed((uint64_t *)notes + i, word);
    }
  }
}

/* Of all the threads that wait, the first in each period is enough. */
WEFT_INLINE void weft_show_journals_once(weft_watch *watch, uint32_t now_ms) {
  uint32_t period = now_ms / WEFT_SHOW_MS + 1;
  if (weft_exchange(&watch->shown_in, period) != period) weft_show_journals(watch);
}
