/* Making and destroying a peer, and its messages. */
#include <string.h>
#include <sys/param.h>

#include "runtime/peer/state.h"

weft_status weft_peer_options_read(const weft_peer_options *given, int rank, weft_options *options,
                                   weft_transport *transport) {
  weft_peer_options own;
  WEFT_TRY(weft_options_read(given, &own, sizeof own));
  WEFT_REQUIRE((unsigned)own.transport < WEFT_TRANSPORTS, "there is no transport %d", own.transport);
  *transport = own.transport;
  *options = (weft_options){sizeof *options,
                            rank,
                            .ranks = 2,
                            .id = own.id,
                            .address = own.address,
                            .secret = own.secret,
                            .interface = own.interface,
                            .timeout_ms = own.timeout_ms,
                            .host_id = own.host_id,
                            .no_multicast = true};
  return WEFT_OK;
}

/* Of two wishes, of which either may be left open. */
static weft_status reconcile(const weft_transport wishes[2], weft_transport *agreed) {
  *agreed = wishes[0] ?: wishes[1];
  if ((unsigned)*agreed < WEFT_TRANSPORTS && (!wishes[1] || wishes[1] == *agreed)) return WEFT_OK;
  return WEFT_ERROR(WEFT_MISMATCH,
                    "rank 0 asked for %s, but rank 1 for %s; give both the same options and WEFT_NETWORK",
                    weft_transport_name(wishes[0]), weft_transport_name(wishes[1]));
}

/* Routes within a domain need a network too: for memory that cannot be mapped, and for lists between two hosts. */
static weft_status choose_transports(weft_peer *peer) {
  weft_bootstrap *bootstrap = peer->comm->bootstrap;
  weft_transport wishes[2];
  weft_transport_set usable, sets[2];
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &peer->transport, wishes, sizeof *wishes));
  WEFT_TRY(reconcile(wishes, &peer->transport));
  peer->network = weft_is_network(peer->transport) ? peer->transport : WEFT_TRANSPORT_AUTO;
  WEFT_TRY(weft_vote(bootstrap, peer->network ? WEFT_OK : weft_network_read(&peer->network)));
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &peer->network, wishes, sizeof *wishes));
  WEFT_TRY(reconcile(wishes, &peer->network));
  WEFT_TRY(weft_vote(bootstrap, weft_ports_find_networks(peer->comm, peer->network, &usable)));
  WEFT_TRY(weft_bootstrap_allgather(bootstrap, &usable, sets, sizeof usable));
  if (!peer->network) peer->network = weft_network_best(sets[0] & sets[1]);
  return weft_vote(bootstrap, weft_ports_open(peer->comm, peer->network));
}

static weft_status set_up(weft_peer *peer, const weft_library_page_kernels *kernels) {
  weft_comm *comm = peer->comm;
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(weft_kernel_load(kernels->copy, 1, NULL));
  WEFT_TRY(weft_kernel_load(kernels->wait, 1, NULL));
  WEFT_TRY(weft_mapping_alloc(WEFT_MAX_CHANNELS * sizeof(uint64_t), true, &peer->completed));
  WEFT_TRY(choose_transports(peer));
  weft_ports *ports = comm->ports;
  ports->kernels = kernels;
  WEFT_TRY(weft_conn_connect(ports, peer->network, peer->rank, false, &peer->direct));
  WEFT_TRY(weft_conn_connect(ports, peer->network, peer->rank, true, &peer->staged));
  peer->mapped = peer->staged;
  if (weft_peer_may_map(peer)) WEFT_TRY(weft_conn_connect_on_host(ports, peer->rank, &peer->mapped));
  WEFT_TRY(weft_bootstrap_barrier(comm->bootstrap));
  WEFT_TRY(weft_thread_start(&peer->thread, weft_peer_serve, peer));
  pthread_setname_np(peer->thread, "weft-peer");
  peer->running = true;
  return WEFT_OK;
}

/* Tickets and calls report a failure. That a peer has gone is nothing to log when it is destroyed. */
static void ignore_failure(void *context, weft_status status) { (void)context, (void)status; }

weft_status weft_peer_start(weft_comm *comm, const weft_library_page_kernels *kernels, weft_transport transport,
                            weft_peer **made) {
  weft_comm_on_failure(comm, ignore_failure, NULL);
  weft_peer *peer = malloc(sizeof *peer);
  if (!peer) weft_comm_destroy(comm);
  WEFT_ENSURE(peer, "make a peer");
  *peer = (weft_peer){comm, 1 - comm->rank, transport, .lock = PTHREAD_MUTEX_INITIALIZER};
  sem_init(&peer->bell, 0, 0);
  weft_status status = set_up(peer, kernels);
  if (status == WEFT_OK) return *made = peer, WEFT_OK;
  char cause[WEFT_MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", weft_last_error());
  weft_library_fail(comm, status);
  weft_peer_destroy(peer);
  return WEFT_ERROR(status, "%s", cause);
}

weft_status weft_library_connect(const weft_library_page_kernels *kernels, const weft_peer_options *given,
                                 weft_peer **peer) {
  weft_options options;
  weft_transport transport;
  weft_comm *comm;
  WEFT_TRY(weft_peer_options_read(given, 1, &options, &transport));
  WEFT_REQUIRE(peer && (options.address || options.id),
               "weft_peer_connect needs the listener's address or id, and a place for the peer");
  weft_status status = weft_comm_create(&options, &comm) ?: weft_peer_start(comm, kernels, transport, peer);
  return status == WEFT_OK
             ? WEFT_OK
             : WEFT_ERROR(status, "cannot connect to the listener, as rank 1 to its rank 0: %s", weft_last_error());
}

/* The lower rank hosts the rendezvous. */
static weft_status prepare_pair(const weft_comm *comm, int rank, const weft_peer_options *given, weft_options *options,
                                weft_transport *transport, weft_rendezvous_address *rendezvous) {
  const weft_job *job = &comm->bootstrap->job;
  WEFT_TRY(weft_peer_options_read(given, comm->rank > rank, options, transport));
  WEFT_REQUIRE(!options->address && !options->secret && !options->id,
               "two ranks meet by way of their comm; give no address, secret or id");
  options->timeout_ms = options->timeout_ms ?: job->timeout_ms ?: WEFT_NO_DEADLINE;
  options->host_id = options->host_id ?: job->host_id;
  if (!options->interface && *job->interface) options->interface = job->interface;
  if (comm->rank > rank) return WEFT_OK;
  rendezvous->address = weft_mesh_address(comm->bootstrap->mesh);
  WEFT_TRY(weft_random(rendezvous->secret, sizeof rendezvous->secret));
  return weft_rendezvous_host(rendezvous, MAX(options->timeout_ms, 0), NULL, NULL);
}

/* Both ranks send, so that each hears of the other's refusal, as an address without its magic number. */
weft_status weft_library_pair(const weft_library_page_kernels *kernels, weft_comm *comm, int rank,
                              const weft_peer_options *given, weft_peer **peer) {
  WEFT_REQUIRE(comm && peer, "weft_peer_create needs a comm and a place for the peer");
  WEFT_REQUIRE(rank >= 0 && rank < comm->ranks && rank != comm->rank, "rank %d is no other rank of %d", rank,
               comm->ranks);
  WEFT_ON_DEVICE(comm->device);
  weft_options options;
  weft_transport transport;
  weft_rendezvous_address mine = {0}, theirs;
  weft_status status = prepare_pair(comm, rank, given, &options, &transport, &mine);
  if (status == WEFT_OK) mine.magic = WEFT_RENDEZVOUS_MAGIC;
  WEFT_TRY(weft_message_send(comm->bootstrap, rank, WEFT_TAG_PAIR, &mine, sizeof mine));
  WEFT_TRY(weft_message_receive(comm->bootstrap, rank, WEFT_TAG_PAIR, &theirs, sizeof theirs));
  WEFT_TRY(status);
  WEFT_REQUIRE(theirs.magic, "rank %d had its end of a peer refused; its own error says why", rank);
  options.id = (const weft_id *)(comm->rank < rank ? &mine : &theirs);
  weft_comm *pair;
  WEFT_TRY(weft_comm_create(&options, &pair));
  return weft_peer_start(pair, kernels, transport, peer);
}

weft_status weft_peer_status(weft_peer *peer) {
  WEFT_REQUIRE(peer, "the peer is NULL");
  weft_status status = weft_comm_status(peer->comm);
  if ((status == WEFT_OK || status == WEFT_PEER_LOST) && weft_mesh_departed(weft_peer_mesh(peer), peer->rank))
    return WEFT_ERROR(WEFT_PEER_LOST, "the peer at %s has left", weft_peer_address(peer).text);
  if (status == WEFT_OK) return WEFT_OK;
  return WEFT_ERROR(status, "the connection to the peer at %s, which is its rank %d, has failed: %s",
                    weft_peer_address(peer).text, peer->rank, weft_last_error());
}

int64_t weft_peer_timeout_ms(const weft_peer *peer) { return peer->comm->bootstrap->job.timeout_ms; }

/* A message orders the program's use of its pages with this process's copier, but by way of the other process and of
 * shared memory. ThreadSanitizer sees that order only if the program passes through the proxy's lock. */
static void show_order(const weft_peer *peer) {
#ifdef __SANITIZE_THREAD__
  if (!weft_mesh_inherited(weft_peer_mesh(peer)))
    weft_ports_lock(peer->comm->ports), weft_ports_unlock(peer->comm->ports);
#endif
  (void)peer;
}

weft_status weft_peer_send(weft_peer *peer, const void *data, size_t bytes) {
  WEFT_TRY(weft_peer_status(peer));
  WEFT_REQUIRE(data && bytes && bytes <= WEFT_MOST_MESSAGE_BYTES, "a message has from 1 to %d bytes, not %zu",
               WEFT_MOST_MESSAGE_BYTES, data ? bytes : 0);
  show_order(peer);
  weft_status status = weft_message_send(peer->comm->bootstrap, peer->rank, WEFT_TAG_MESSAGE, data, bytes);
  return status == WEFT_OK ? WEFT_OK : weft_peer_status(peer) ?: status;
}

weft_status weft_peer_receive(weft_peer *peer, int64_t wait_ms, void *data, size_t capacity, size_t *bytes) {
  WEFT_REQUIRE(peer && data && bytes, "weft_peer_receive needs a peer, and places for the message and its size");
  WEFT_REQUIRE(wait_ms >= 0 && wait_ms <= INT32_MAX, "cannot wait %ld ms; give from 0 to %d", wait_ms, INT32_MAX);
  weft_mesh *mesh = weft_peer_mesh(peer);
  weft_mesh_wait wait = {weft_now_ms() + wait_ms, WEFT_NEVER};
  weft_frame *frame;
  if (weft_mesh_receive(mesh, peer->rank, WEFT_TAG_MESSAGE, &wait, &frame) != WEFT_OK) {
    /* A last message may have come since, just ahead of the failure. */
    if (weft_peer_status(peer) == WEFT_OK) return *bytes = 0, WEFT_OK;
    if (weft_mesh_receive(mesh, peer->rank, WEFT_TAG_MESSAGE, &wait, &frame) != WEFT_OK)
      return weft_not_ok(weft_peer_status(peer));
  }
  size_t sent = frame->header.bytes;
  if (sent > capacity) {
    weft_mesh_put_back(mesh, peer->rank, frame);
    return WEFT_ERROR(WEFT_INVALID, "the next message has %zu bytes, and there is room for %zu", sent, capacity);
  }
  show_order(peer);
  memcpy(data, frame->data, sent);
  free(frame);
  *bytes = sent;
  return WEFT_OK;
}

void weft_peer_abort(weft_peer *peer) {
  if (!peer) return;
  weft_comm_abort(peer->comm);
  peer->giving_up = true;
  weft_bell_ring(&peer->bell);
}

void weft_peer_destroy(weft_peer *peer) {
  if (!peer || weft_mesh_inherited(weft_peer_mesh(peer))) return;
  peer->leaving = peer->giving_up = true;
  weft_bell_ring(&peer->bell);
  if (peer->running) pthread_join(peer->thread, NULL);
  for (weft_waiter *waiter; (waiter = peer->waiters); free(waiter)) {
    peer->waiters = waiter->next;
    weft_event_synchronize(waiter->event);
    weft_event_destroy(waiter->event);
  }
  for (weft_route *route; (route = peer->routes); weft_route_free(route)) peer->routes = route->next;
  weft_comm_destroy(peer->comm);
  weft_mapping_release(peer->completed);
  free(peer);
}
