/* A comm's status page: the host memory in which a rank and its kernels keep all that `weft status` needs. It is a file
 * with no name, which that command finds among the process's descriptors. So the system decides who may read it, a
 * stopped rank can be read too, and nothing is left behind. */
#pragma once

#include <weft/journal.h>

#include "runtime/state/comm.h"

#define WEFT_STATUS_PAGE_NAME "weft-status"
#define WEFT_STATUS_PAGE_MAGIC UINT64_C(0x3265676170746677) /* it changes with the layout of pages and reports */

enum { WEFT_JOURNAL_NAME_BYTES = 32, WEFT_CALL_TEXT_BYTES = 136, WEFT_PASS_BYTES = 16 };

/* Every page has every rank's, so that one which has died can still be named. */
typedef struct weft_identity {
  char host[68], device_name[64], pci_address[WEFT_PCI_ADDRESS_BYTES];
  int32_t pid, device, domain;
  weft_address address;          /* of its mesh */
  uint8_t pass[WEFT_PASS_BYTES]; /* admits to its report there, and to nothing else */
  uint64_t process;
  uint32_t mark; /* random; rank 0's names the comm */
} weft_identity;

/* A call in words, which only its own process can give. A reader tells by the checksum whether it is whole. */
typedef struct weft_call_text {
  uint64_t call[2];
  char text[WEFT_CALL_TEXT_BYTES];
  uint64_t checksum;
} weft_call_text;

static inline uint64_t weft_call_text_checksum(const weft_call_text *text) {
  return weft_hash(WEFT_HASH_START, text, offsetof(weft_call_text, checksum));
}

/* The host's part of a journal. */
typedef struct weft_journal_state {
  uint8_t open, together, deferred;
  uint8_t instance; /* 0 for the first that is open under its name */
  uint32_t serial;  /* among the comm's that all ranks open, and so the same on every rank */
  char name[WEFT_JOURNAL_NAME_BYTES];
  uint64_t launched, captured;
  uint64_t recent; /* the number of a call that was noted lately, which the epoch may never have been shown to reach */
  weft_journal_entry launches[WEFT_JOURNAL_CALLS];
  weft_call_text texts[2 * WEFT_JOURNAL_CALLS];
} weft_journal_state;

typedef struct weft_status_page {
  uint64_t magic; /* stored last */
  int32_t rank, ranks;
  uint64_t status; /* stored after the next two */
  int64_t blamed;
  char message[WEFT_MESSAGE_BYTES];
  weft_call_text mismatch[2]; /* of the record's two calls, if that is its fault */
  weft_journal_state journals[WEFT_MAX_JOURNALS];
  _Alignas(16) weft_journal_notes shown[WEFT_MAX_JOURNALS];
  weft_record record; /* last: the three lists below follow it, each with an entry for every rank */
} weft_status_page;

_Static_assert(sizeof(weft_journal_notes) % 16 == 0, "every journal's packets are aligned");

static inline weft_peer_record *weft_status_page_peers(const weft_status_page *page) {
  return (weft_peer_record *)(&page->record + 1);
}

/* For how many milliseconds the host has waited for a message from each. */
static inline uint64_t *weft_status_page_host_waits(const weft_status_page *page) {
  return (uint64_t *)(weft_status_page_peers(page) + page->ranks);
}

static inline weft_identity *weft_status_page_identities(const weft_status_page *page) {
  return (weft_identity *)(weft_status_page_host_waits(page) + page->ranks);
}

static inline size_t weft_status_page_bytes(size_t ranks) {
  return sizeof(weft_status_page) + ranks * (sizeof(weft_peer_record) + sizeof(uint64_t) + sizeof(weft_identity));
}

/* The page as kernels see it. */
static inline weft_status_page *weft_status_page_on_device(const weft_comm *comm) {
  return (weft_status_page *)comm->page_region.base;
}

/* On the current device. Of the list of identities it fills in this rank's own entry. */
weft_status weft_status_page_create(weft_comm *comm);

/* Collective, once the domains are known. Completes the list of identities. */
weft_status weft_status_page_gather(weft_comm *comm);

void weft_status_page_destroy(weft_comm *comm);

/* Whether the record shows a failure. It costs two loads, and knows of a kernel's sooner than the mesh does. */
bool weft_health_failed(const weft_comm *comm);

/* Whether an entry is whole, and if so its call and the low 31 bits of the number of calls before it. */
bool weft_journal_read(const weft_journal_entry *entry, uint64_t call[2], uint32_t *before);

/* A call's whole number, from 1: the one closest to `near` that has those low bits. */
static inline uint64_t weft_call_number(uint32_t before, uint64_t near) {
  return near + (int32_t)((before + 1 - (uint32_t)near) << 1) / 2;
}
