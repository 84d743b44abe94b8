#include "runtime/diagnostics/status_page.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/gpu/host_memory.h"

static weft_status identify(const weft_comm *comm, weft_identity *me) {
  weft_device_info device;
  WEFT_TRY(weft_device_describe(comm->device, &device));
  snprintf(me->device_name, sizeof me->device_name, "%.*s", (int)sizeof me->device_name - 1, device.name);
  WEFT_TRY(weft_gpu_pci_address(comm->device, me->pci_address));
  WEFT_ENSURE(gethostname(me->host, sizeof me->host) == 0, "learn this machine's name");
  me->pid = getpid();
  me->device = comm->device;
  me->address = weft_mesh_rendezvous(comm->bootstrap->mesh, comm->rank).address;
  me->process = weft_process_id();
  WEFT_TRY(weft_random(me->pass, sizeof me->pass));
  return weft_random(&me->mark, sizeof me->mark);
}

weft_status weft_status_page_create(weft_comm *comm) {
  WEFT_ENSURE((comm->page_fd = weft_fd_open_memory(WEFT_STATUS_PAGE_NAME)) >= 0, "create shared memory");
  WEFT_ENSURE(fchmod(comm->page_fd, S_IRUSR | S_IWUSR) == 0, "keep other users from shared memory");
  WEFT_TRY(weft_host_fill(comm->page_fd, weft_status_page_bytes(comm->ranks), &comm->page_region));
  weft_status_page *page = comm->page = (weft_status_page *)comm->page_region.host;
  page->rank = comm->rank;
  page->ranks = comm->ranks;
  return identify(comm, &weft_status_page_identities(page)[comm->rank]);
}

weft_status weft_status_page_gather(weft_comm *comm) {
  weft_identity *identities = weft_status_page_identities(comm->page), me = identities[comm->rank];
  me.domain = weft_comm_domain(comm, comm->rank);
  return weft_bootstrap_allgather(comm->bootstrap, &me, identities, sizeof me);
}

void weft_status_page_destroy(weft_comm *comm) {
  weft_fd_close(comm->page_fd);
  weft_device_scope scope;
  if (!comm->page || weft_device_enter(comm->device, &scope) != WEFT_OK) return;
  weft_host_release(&comm->page_region);
  weft_device_leave(&scope);
}

bool weft_health_failed(const weft_comm *comm) {
  const weft_record *record = &comm->page->record;
  return __atomic_load_n(&record->fault, __ATOMIC_ACQUIRE) != WEFT_FAULT_NONE ||
         __atomic_load_n(&record->halted, __ATOMIC_ACQUIRE);
}

bool weft_journal_read(const weft_journal_entry *entry, uint64_t call[2], uint32_t *before) {
  uint64_t packets[4];
  for (int i = 0; i < 4; i++) {
    packets[i] = __atomic_load_n(&entry->packets[i], __ATOMIC_RELAXED);
    if (packets[i] >> 32 != weft_packet_flag((uint32_t)(packets[0] >> 32))) return false;
  }
  call[0] = (uint32_t)packets[0] | packets[1] << 32;
  call[1] = (uint32_t)packets[2] | packets[3] << 32;
  *before = packets[0] >> 32 & INT32_MAX;
  return true;
}
