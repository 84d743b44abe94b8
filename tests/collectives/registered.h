/* What the tests of registrations share. */
#pragma once

#include "tests/collectives/fixture.h"

/* For what the registrar's thread does in its own time. */
#define EVENTUALLY(condition)                                     \
  for (int waited_ms = 0; !(condition); waited_ms++, sleep_ms(1)) \
  EXPECT_THAT(waited_ms < 20000, "%s has not come to hold", #condition)

/* How many of this rank's registrations have a slot, and how many are in effect. */
int registrations(const weft_comm *comm);
int registrations_in_effect(const weft_comm *comm);

/* Waits until it is in effect or has failed. */
weft_status await_registration(const weft_registration *registration);

/* An allgather of `bytes` by an algorithm that reads registered inputs. */
trial gathering(size_t bytes);

/* Runs the graph, or with NULL makes an eager call, and verifies it. */
void check_replay(const fixture *f, const trial *t, weft_graph *graph);

/* Collective, while no registration is starting. The same for a `gathering`, and then whether it reads the next rank's
 * input through a registration. */
bool reads_in_place(const fixture *f, const trial *t, weft_graph *graph);
