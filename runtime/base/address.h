/* IPv4 and IPv6 addresses: reading them, choosing this machine's, listening and dialling. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "runtime/base/support.h"

typedef union weft_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} weft_address;

typedef struct weft_address_text {
  char text[INET6_ADDRSTRLEN + IF_NAMESIZE + 12];
} weft_address_text;

weft_address_text weft_address_format(const weft_address *address);

enum { WEFT_INTERFACE_BYTES = 256 };

/* Reads "[interface:]host:port". `interface` is overwritten only if the text names one. */
weft_status weft_address_parse(const char *text, char interface[WEFT_INTERFACE_BYTES], weft_address *address);

/* The address, with port 0, at which other machines are likeliest to reach this one. `interfaces` is empty, or
 * lists prefixes of names with commas; after "=" they are whole names, and after "^" they are the ones to avoid. */
weft_status weft_address_choose(const char *interfaces, weft_address *address);

/* Port 0 is replaced by the one that the system assigns. */
weft_status weft_listen(weft_address *address, int *fd);

/* Starts to connect; how it went shows in the socket's first read or write. `local`, unless NULL, gets the address
 * that routes to `remote`, with port 0. */
weft_status weft_dial(const weft_address *remote, int *fd, weft_address *local);
