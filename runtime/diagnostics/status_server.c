#include "runtime/diagnostics/status_server.h"

#include "runtime/base/process.h"
#include "runtime/diagnostics/journal.h"

/* Kernels show their journals when they hear of a failure, and the log gives them this long to. */
enum { SHOWING_MS = 200 };

void weft_status_server_answer(void *context, weft_socket *sock, const weft_frame *inquiry) {
  weft_comm *comm = context;
  bool admitted =
      inquiry->header.bytes == WEFT_PASS_BYTES &&
      weft_same_secret(inquiry->data, weft_status_page_identities(comm->page)[comm->rank].pass, WEFT_PASS_BYTES);
  WEFT_SCOPED weft_report *report = admitted && !sock->queued ? weft_journals_report(comm) : NULL;
  sock->dropped = !report;
  if (!report) return;
  uint32_t bytes = (uint32_t)weft_report_bytes(report->journal_count, report->wait_count);
  weft_socket_send(sock, (weft_header){WEFT_FRAME_REPORT, bytes, 0, 0}, report);
}

void weft_status_server_tick(weft_comm *comm, bool last) {
  weft_mesh *mesh = comm->bootstrap->mesh;
  weft_status_page *page = comm->page;
  int64_t now = weft_now_ms();
  weft_journals_update(comm);
  for (int r = 0; r < comm->ranks; r++) {
    int64_t since = weft_mesh_awaited_since(mesh, r);
    uint64_t waited_ms = since && now - since >= WEFT_SHOW_MS ? now - since : 0;
    __atomic_store_n(&weft_status_page_host_waits(page)[r], waited_ms, __ATOMIC_RELAXED);
  }

  weft_status status = weft_mesh_status(mesh);
  if (status == WEFT_OK) return;
  if (!comm->failed_ms) {
    comm->failed_ms = now;
    page->blamed = weft_mesh_failure(mesh).blamed;
    snprintf(page->message, sizeof page->message, "%s", weft_last_error());
    __atomic_store_n(&page->status, status, __ATOMIC_RELEASE);
  }
  if (last || now - comm->failed_ms >= SHOWING_MS || __atomic_load_n(&page->record.fault, __ATOMIC_ACQUIRE))
    weft_journals_log(comm);
}
