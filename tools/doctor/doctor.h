/* The checks of `weft doctor`. Every rank makes each, and rank 0 prints what they have found. */
#pragma once

#include <weft/bootstrap.h>
#include <weft/window.h>

#include "tools/doctor/finding.h"

typedef struct doctor {
  weft_bootstrap *bootstrap;
  int rank, ranks, device;
  bool json;
  int counts[LEVELS]; /* of the findings that rank 0 has printed */
} doctor;

/* print.c */

/* Collective. Prints every rank's finding, and one line for those that are alike. */
void publish(doctor *d, const char *check, finding mine);

/* On rank 0, for a finding about the whole job. */
void publish_alone(doctor *d, const char *check, finding found);

/* Collective. Every rank's `bytes`, for the caller to free. */
void *gather(const doctor *d, const void *mine, size_t bytes);

/* These are collective, and the first two need no comm. */
void check_settings(doctor *d);
void check_machine(doctor *d);
void check_peers(doctor *d, weft_comm *comm);
void check_links(doctor *d, weft_comm *comm, size_t bytes);
