/* A comm's registrar keeps its registrations. Its thread, which starts with the first, does all their set-up. */
#pragma once

#include "runtime/state/comm.h"

/* Before any peer can have finished making the comm. */
weft_status weft_registrar_create(weft_comm *comm);

/* Ends the thread, which uses the mesh. The second unmaps everything, once the mesh has gone. Both allow NULL. */
void weft_registrar_stop(struct weft_registrar *registrar);
void weft_registrar_destroy(struct weft_registrar *registrar);

/* Unmaps what is no longer registered, which can wait for the device. */
void weft_registrar_trim(struct weft_registrar *registrar);

/* Takes the allocation's registrations, on every comm, out of effect before it gets new backing. */
weft_status weft_registrations_revoke(const weft_mapping *mapping);
