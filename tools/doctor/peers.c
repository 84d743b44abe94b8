/* How ranks reach each other's memory: the kinds of handle, the domains that they form, and multicast. */
#include <string.h>

#include "runtime/diagnostics/status_page.h"
#include "tools/cli/job.h"
#include "tools/doctor/doctor.h"

enum { SAMPLE_BYTES = 2 << 20 };

static bool is_on_this_machine(const weft_comm *comm, int rank) {
  const weft_identity *identities = weft_status_page_identities(comm->page);
  return !strcmp(identities[rank].host, identities[comm->rank].host);
}

/* The next rank of this machine or, if there is none, of this domain; or -1. */
static int next_neighbour(const weft_comm *comm) {
  for (int any_machine = 0; any_machine < 2; any_machine++) {
    for (int step = 1; step < comm->ranks; step++) {
      int r = (comm->rank + step) % comm->ranks;
      if (any_machine ? weft_is_neighbour(comm, r) : is_on_this_machine(comm, r)) return r;
    }
  }
  return -1;
}

static finding try_kind(const weft_handle *handle, weft_handle_kind kind) {
  static const char *const remedies[WEFT_HANDLE_KINDS] = {
      "run a machine's ranks in one network namespace, and let each see all of its GPUs",
      "start the IMEX service on every machine of the domain, and give the job its channel",
      "run a machine's ranks in one IPC and PID namespace (--ipc=host --pid=host), and let each see all of its GPUs; "
      "until then register only memory from weft_alloc"};
  if (weft_handle_try(handle, kind) == WEFT_OK) return find(FINE, NULL, "%s handles open", weft_handle_kind_name(kind));
  return find(WARNING, remedies[kind], "%s handles do not open: %s", weft_handle_kind_name(kind), weft_last_error());
}

/* Each rank offers `memory`, unless that is NULL, and its neighbour tries every kind of handle that has not been
 * `tried`. */
static void check_handles(doctor *d, const weft_comm *comm, void *memory, bool tried[WEFT_HANDLE_KINDS]) {
  weft_handle mine = {{0}};
  weft_offer *offer = NULL;
  bool refused = memory && weft_export(memory, SAMPLE_BYTES, &offer, &mine) != WEFT_OK;
  publish(
      d, "handles",
      find(refused ? FAILURE : NOTHING, "mend that, and run this again", "none can be made: %s", weft_last_error()));
  WEFT_SCOPED weft_handle *all = gather(d, &mine, sizeof mine);
  int peer = next_neighbour(comm);
  for (weft_handle_kind kind = 0; kind < WEFT_HANDLE_KINDS; kind++) {
    bool tries = peer >= 0 && !tried[kind] && weft_handle_offers(&all[peer], kind);
    tried[kind] |= tries;
    publish(d, "handles", tries ? try_kind(&all[peer], kind) : (finding){NOTHING});
  }
  weft_withdraw(offer);
}

static finding judge_domain(const weft_comm *comm) {
  static const char *const links[] = {"sharing one device", "with fast peer access", "with peer access but no atomics"};
  static const char remedy[] =
      "let each rank see all the machine's GPUs, turn off ACS on the PCIe switches, and leave WEFT_PEER_ACCESS unset";
  const weft_topology *topology = &comm->topology;
  if (topology->link == WEFT_LINK_HOST)
    return find(WARNING, remedy, "the domain falls back to host memory, for want of peer access to %s",
                *comm->obstacle ? comm->obstacle : "some rank");
  for (int r = 0; r < comm->ranks; r++)
    if (*comm->obstacle && is_on_this_machine(comm, r) && !weft_is_neighbour(comm, r))
      return find(WARNING, remedy, "ranks of one machine are in different domains; the first obstacle was %s",
                  comm->obstacle);
  if (topology->domain_ranks == 1) return find(FINE, NULL, "alone in one of %d domains", topology->domains);
  return find(FINE, NULL, "a domain of %d ranks %s", topology->domain_ranks, links[topology->link]);
}

static finding judge_sharing(const weft_topology *topology) {
  return find(topology->ranks_per_device > 1 ? NOTE : NOTHING,
              "give each rank a GPU, or let their kernels run side by side, as MPS does", "%d ranks share a GPU",
              topology->ranks_per_device);
}

static finding try_multicast(const weft_window *window) {
  weft_switch channel;
  if (weft_switch_create(window, &channel) == WEFT_OK)
    return find(FINE, NULL, "stores and sums by the switch are right");
  return find(NOTE, "nothing, unless the GPUs are on a switch: then see that its fabric manager runs", "none: %s",
              window->multicast_obstacle);
}

void check_peers(doctor *d, weft_comm *comm) {
  weft_window *window;
  weft_region plain = {0};
  bool tried[WEFT_HANDLE_KINDS] = {false};
  void *own;
  check(weft_alloc(SAMPLE_BYTES, &own));
  check_handles(d, comm, own, tried);
  check(weft_free(own));
  bool has_plain = weft_gpu_alloc_legacy(SAMPLE_BYTES, &plain) == WEFT_OK;
  check_handles(d, comm, plain.base, tried);
  if (has_plain) weft_gpu_release(&plain);

  publish(d, "peer access", judge_domain(comm));
  publish(d, "peer access", judge_sharing(&comm->topology));
  check(weft_window_alloc(comm, SAMPLE_BYTES, &window));
  publish(d, "multicast", try_multicast(window));
  weft_window_destroy(window);
}
