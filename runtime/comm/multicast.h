/* A domain's multicast object. Switches have room for few objects, so all of a comm's windows are bound to one. */
#pragma once

#include <weft/window.h>

typedef struct weft_multicast weft_multicast;

/* Collective. Makes the object and tries it against a known answer. A domain in which any step fails on any rank
 * goes without, and that is no error. */
weft_status weft_multicast_start(weft_comm *comm);
void weft_multicast_stop(weft_comm *comm);

/* Collective. Gives a new window its multicast address, if every rank of the domain can bind its part, and else
 * its reason for having none. */
weft_status weft_multicast_bind(weft_window *window);
void weft_multicast_unbind(weft_window *window);

/* Local. A binding keeps memory alive, so this rank's part leaves the object for a while. The address stays. */
void weft_multicast_suspend(weft_window *window);
weft_status weft_multicast_resume(weft_window *window);
