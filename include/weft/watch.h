/* The watch, a comm's error state and abort flag on the device, and the error record: what a waiting kernel and its
 * host tell each other. Programs only pass these structs on. */
#pragma once

#include <weft/base.h>

enum { WEFT_MAX_DOMAIN = 72 };

/* The wait routine's constants. It is written in C and in Triton, and both read these. */
enum {
  WEFT_GPU_SPINS = 4096,        /* polls, before a wait counts as slow */
  WEFT_HOST_POLL_PERIOD = 1024, /* one wait in so many asks the host for news, even if it is quick */
  WEFT_GRACE_MS = 1000,         /* that a departed peer's last writes get to arrive */
  WEFT_HOST_LAG_MS = 100,       /* that the record's `host_ms` may be behind by */
  WEFT_VOID_SHIFT = 40,         /* a failure sets the counts of signals back by two to this power */
};

/* The flag of the packets that belong to number `count` of a series. It is never 0, which cleared memory is. */
WEFT_ANYWHERE uint32_t weft_packet_flag(uint32_t count) { return count | 0x80000000; }

typedef enum weft_wait_kind {
  WEFT_WAIT_CALL,    /* for a rank to start the same collective */
  WEFT_WAIT_RELAYED, /* for a packet that the peer must first have from another domain */
  WEFT_WAIT_PACKET,  /* for any other word whose upper half is a flag */
  WEFT_WAIT_SIGNAL,  /* for a channel's count */
  WEFT_WAIT_BARRIER, /* for a barrier's count */
  WEFT_WAIT_FLAG,    /* for one of an array of flags */
  WEFT_WAIT_FLUSH,   /* for a port channel's transfers to be complete */
  WEFT_WAIT_PROXY,   /* for this rank's proxy to take a request */
  WEFT_WAIT_SEND,    /* for the next piece of a message */
  WEFT_WAIT_RECEIVE, /* for the peer to take a piece, and so make room for another */
  WEFT_WAIT_KINDS,
} weft_wait_kind;

typedef enum weft_fault {
  WEFT_FAULT_NONE,
  WEFT_FAULT_DEADLINE,  /* detail: the kind of wait, the value wanted, the value seen */
  WEFT_FAULT_DEPARTED,  /* the peer waited for has left; the same detail */
  WEFT_FAULT_STOPPED,   /* the host or the peer failed first, and knows why */
  WEFT_FAULT_RANGE,     /* detail: offset, bytes, and the size that they exceed */
  WEFT_FAULT_PACKETS,   /* detail: the offset of packets that are not aligned */
  WEFT_FAULT_WINDOW,    /* detail: the id of a window that the peer named and this rank lacks */
  WEFT_FAULT_MISMATCH,  /* detail: two words of this rank's call, then two of the peer's */
  WEFT_FAULT_ATOMICS,   /* an add was to cross a link that has none */
  WEFT_FAULT_REDUCTION, /* detail: a type and an operator that the switch or the bulk-copy unit lacks */
  WEFT_FAULT_ELEMENTS,  /* detail: an offset or a length, and the size of the elements that it would cut */
  WEFT_FAULT_ADDEND,    /* detail: the offset of a word to add to that is not aligned */
  WEFT_FAULT_OWN,       /* yours, and you give the detail its meaning: see weft_comm_explain_faults */
  WEFT_FAULT_LIBRARY,   /* the same, for the libraries that come with weft */
} weft_fault;

typedef struct weft_peer_record {
  uint64_t departed; /* written by the host */
  struct {
    uint64_t waited_ms, wanted, seen; /* the first is 0 unless a kernel waits */
  } waits[WEFT_WAIT_KINDS];           /* written by slow waits */
} weft_peer_record;

/* In host memory, so that it is readable with no GPU call, and touched only by loads and stores.
 * One weft_peer_record for each rank follows it. */
typedef struct weft_record {
  uint64_t halted;  /* by the host: the comm has failed */
  uint64_t aborted; /* by the host: kernels that hold may end */
  uint64_t host_ms; /* by the host: a clock that stands while its process is stopped */
  uint64_t fault;   /* by the device, after the two fields below */
  uint64_t peer;
  uint64_t detail[4];
} weft_record;

/* A channel's counts. The peer writes only the first, which therefore has a memory sector to itself. */
typedef struct weft_counters {
  uint64_t arrived;
  uint64_t padding[3];
  uint64_t awaited;
  uint64_t sent;      /* kept only where the link has no atomics */
  uint64_t *added_to; /* the peer's `arrived` where it has them, or else NULL */
  uint64_t more_padding;
} weft_counters;

enum {
  WEFT_MAX_JOURNALS = 64, /* on a comm at once */
  WEFT_JOURNAL_CALLS = 8, /* the latest that a journal keeps */
  WEFT_SHOW_MS = 64,      /* a wait shows the journals to the host each time that it has lasted this much longer */
};

/* A call's two words, as packets whose flag is the number of calls before it, under a one. Aligned to 16. */
typedef struct weft_journal_entry {
  uint64_t packets[4];
} weft_journal_entry;

/* Where the kernels of one object note their calls: see <weft/device/journal.h>. */
typedef struct weft_journal {
  weft_journal_entry *entries;
  uint64_t *epoch; /* on the device; it counts the calls that have ended */
} weft_journal;

/* A journal as the host sees it. */
typedef struct weft_journal_notes {
  weft_journal_entry entries[WEFT_JOURNAL_CALLS];
  uint64_t epoch;    /* as last shown */
  uint64_t epoch_at; /* its address, or 0 if the journal is closed */
} weft_journal_notes;

enum {
  WEFT_TRACE_WAITS = 1 << 16, /* that the host may be behind by */
  WEFT_TRACE_SIGNS = 1024,
};

/* Packets, flagged with the wait's ticket, that hold three words: its end; milliseconds, above further ticks, that it
 * lasted; and its block, above 16 bits of peer, 10 of thread and 6 of kind. */
typedef struct __attribute__((aligned(16))) weft_traced_wait {
  uint64_t packets[6];
} weft_traced_wait;

/* In device memory: see <weft/device/trace.h>. */
typedef struct weft_tracer {
  weft_traced_wait *waits; /* a ring in host memory */
  uint64_t tickets;
  uint64_t signs[WEFT_TRACE_SIGNS]; /* of the latest waits, so that a warp notes one only once */
} weft_tracer;

/* In device memory, one for each comm. Every handle points to it. */
typedef struct weft_watch {
  uint64_t stop;    /* 0, or 1 + a rank that has failed; peers write it too */
  uint64_t claimed; /* by the first thread to fail, which fills the record */
  uint64_t told;    /* by that thread, once the neighbours know */
  weft_record *record;
  uint32_t timeout_ms; /* 0 for none */
  uint32_t ticks_per_ms;
  int32_t rank;
  int32_t hold;
  int32_t neighbours;
  const weft_counters *counters; /* of this rank's channels */
  uint64_t channels;             /* beyond this many of them, none has an `added_to` */
  uint64_t *neighbour_stops[WEFT_MAX_DOMAIN];
  const weft_journal_notes *deferred; /* on the device, for each of the next */
  weft_journal_notes *journals;       /* in host memory */
  uint64_t shown_in;                  /* the period in which a wait last showed them */
  weft_tracer *tracer;                /* NULL without WEFT_TRACE */
} weft_watch;
