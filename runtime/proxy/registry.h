/* Port channels, as the rest of the runtime sees them. Calls that take `ports` allow NULL, for a comm that has none. */
#pragma once

#include "runtime/proxy/transports.h"
#include "runtime/state/comm.h"

typedef struct weft_ports weft_ports;

/* What the two ends of a channel have agreed on. */
typedef struct weft_port_agreement {
  weft_channel *channel; /* filled in but for what only a port channel has */
  uint32_t their_number;
  uint64_t their_address; /* of their part of the window, for its alignment */
} weft_port_agreement;

/* Starts the comm's proxy if this is its first port channel, and opens the transport if it has not been tried. */
weft_status weft_ports_open(weft_comm *comm, weft_transport transport);

/* Finds the networks that a channel could take that has asked for `wanted`. One that the machine lacks is an error only
 * if it was asked for. The last resort is taken on trust, and opened only when it is used. */
weft_status weft_ports_find_networks(weft_comm *comm, weft_transport wanted, weft_transport_set *usable);

/* Connects the channels, together with their peers. After an error the comm must fail, or those would wait. */
weft_status weft_ports_connect(weft_window *window, int count, const weft_port_agreement *agreements);

/* Waits until what this rank has sent on the window has arrived, and lets it send no more. Peers still may. */
void weft_ports_close_window(weft_ports *ports, int slot);

/* For a window that all ranks have closed. */
void weft_ports_release_window(weft_ports *ports, int slot);

/* Ends the network connections of a comm that has failed. A NIC would otherwise still carry out a peer's writes. */
void weft_ports_sever(weft_ports *ports);

/* Delivers what is left, and takes the comm off the proxy. */
void weft_ports_leave(weft_ports *ports);
void weft_ports_destroy(weft_ports *ports);
