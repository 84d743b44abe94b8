/* What the host of a rendezvous and its ranks both compute of a rank table. */
#pragma once

#include <string.h>

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"

/* Its tag and its note are the host's proof. */
static inline weft_header weft_table_header(const weft_rendezvous_address *rendezvous, const weft_rank_info *infos,
                                            int ranks) {
  uint64_t words[2];
  size_t bytes = ranks * sizeof *infos;
  weft_proof proof = weft_prove(rendezvous->secret, WEFT_SECRET_BYTES, WEFT_TO_HOST, infos, bytes);
  memcpy(words, &proof, sizeof words);
  return (weft_header){WEFT_FRAME_TABLE, (uint32_t)bytes, words[0], words[1]};
}

/* Whoever has passed the table on has seen the keys in it, so those that count are derived with the secret. */
static inline void weft_table_derive_keys(const weft_rendezvous_address *rendezvous, weft_rank_info *infos, int ranks) {
  for (int r = 0; r < ranks; r++) {
    weft_proof key = weft_prove(rendezvous->secret, WEFT_SECRET_BYTES, WEFT_TO_DERIVE, infos[r].key, WEFT_KEY_BYTES);
    memcpy(infos[r].key, &key, sizeof key);
  }
}
