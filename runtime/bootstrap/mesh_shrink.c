/* What a rank tells those that ask how it stands with shrinking the comm. A refusal stays on record, so that it
 * reaches ranks that come later; and attempts are counted, so that it does not fail those that have had it already. */
#include <string.h>

#include "runtime/bootstrap/mesh_state.h"

static weft_proof proof_of(const weft_mesh *mesh, const weft_question *question) {
  return weft_prove(mesh->infos[0].key, WEFT_KEY_BYTES, WEFT_TO_ASK, question, offsetof(weft_question, proof));
}

weft_shrink weft_mesh_begin_shrink(weft_mesh *mesh, const bool *excluded) {
  int leader = 0;
  while (excluded[leader]) leader++;
  pthread_mutex_lock(&mesh->lock);
  weft_shrinking *own = &mesh->shrinking;
  own->excluded = excluded;
  own->leader = leader;
  own->question.rank = mesh->rank;
  own->question.exclusion_mark = weft_hash(WEFT_HASH_START, excluded, mesh->ranks);
  own->question.proof = proof_of(mesh, &own->question);
  weft_shrink shrink = {mesh->ranks, leader, excluded, mesh->infos, own->question, .lost = -1};
  pthread_mutex_unlock(&mesh->lock);
  return shrink;
}

void weft_mesh_refer(weft_mesh *mesh, const weft_address *host) {
  pthread_mutex_lock(&mesh->lock);
  mesh->shrinking.host = *host;
  pthread_mutex_unlock(&mesh->lock);
}

weft_status weft_mesh_end_shrink(weft_mesh *mesh, weft_status status, bool has_verdict) {
  bool refused = status != WEFT_OK && status != WEFT_TIMEOUT && (status != WEFT_PEER_LOST || has_verdict);
  pthread_mutex_lock(&mesh->lock);
  weft_shrinking *own = &mesh->shrinking;
  weft_question counts = {0};
  if (status != WEFT_OK)
    counts =
        (weft_question){.refusals = own->question.refusals + refused, .timeouts = own->question.timeouts + !refused};
  *own = (weft_shrinking){.question = counts, .refusal = refused ? status : WEFT_OK};
  if (refused && has_verdict) snprintf(own->reason, sizeof own->reason, "%s", weft_last_error());
  else if (refused) snprintf(own->reason, sizeof own->reason, "rank %d: %s", mesh->rank, weft_last_error());
  pthread_mutex_unlock(&mesh->lock);
  return status;
}

void weft_mesh_answer_question(const weft_mesh *mesh, weft_socket *sock, const weft_question *theirs) {
  const weft_shrinking *own = &mesh->shrinking;
  const weft_question *mine = &own->question;
  if (!weft_same_proof(proof_of(mesh, theirs), &theirs->proof) || theirs->rank < 0 || theirs->rank >= mesh->ranks)
    return;
  if (!own->excluded) {
    if (own->refusal != WEFT_OK && mine->refusals > theirs->refusals)
      weft_socket_send_failure(sock, own->refusal, -1, own->reason);
    return;
  }
  if (own->excluded[theirs->rank]) return; /* it may be early for a later shrink that does include it */
  if (own->host.any.sa_family != AF_UNSPEC)
    return weft_socket_send(sock, (weft_header){WEFT_FRAME_REFERRAL, sizeof own->host, 0, 0}, &own->host);
  if (own->leader == mesh->rank || mine->exclusion_mark == theirs->exclusion_mark ||
      mine->refusals != theirs->refusals || mine->timeouts != theirs->timeouts)
    return;
  weft_set_last_error("ranks %d and %d exclude different ranks; give all the same list", mesh->rank, theirs->rank);
  weft_socket_send_failure(sock, WEFT_MISMATCH, -1, weft_last_error());
}
