/* Addresses of IPv4, IPv6 and Unix sockets: reading them, choosing this machine's, listening and dialling. */
#pragma once

#include <net/if.h>
#include <netinet/in.h>

#include "runtime/base/support.h"

typedef union weft_address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  struct {
    sa_family_t family;
    char zero, name[22];
  } local; /* in the abstract namespace, which leaves no file behind */
} weft_address;

typedef struct weft_address_text {
  char text[INET6_ADDRSTRLEN + IF_NAMESIZE + 12];
} weft_address_text;

weft_address_text weft_address_format(const weft_address *address);

bool weft_address_is_loopback(const weft_address *address);
bool weft_address_is_wildcard(const weft_address *address);

/* The Unix socket that `mark` stands for among this user's processes on this machine. */
weft_address weft_address_local(uint64_t mark);

/* Whether the kernel says that the other end of a connected Unix socket is this user's. */
bool weft_is_own_user(int fd);

enum { WEFT_INTERFACE_BYTES = 256 };

/* Reads "[interface:]host:port". `interface` is overwritten only if the text names one. */
weft_status weft_address_parse(const char *text, char interface[WEFT_INTERFACE_BYTES], weft_address *address);

/* The address, with port 0, at which other machines are likeliest to reach this one. `interfaces` is empty, or
 * lists prefixes of names with commas; after "=" they are whole names, and after "^" they are the ones to avoid. */
weft_status weft_address_choose(const char *interfaces, weft_address *address);

/* Port 0 is replaced by the one that the system assigns. */
weft_status weft_listen(weft_address *address, int *fd);

/* This end's address of a connection, with port 0. */
weft_status weft_address_route(int fd, weft_address *address);

/* Starts to connect; how it went shows in the socket's first read or write. `local`, unless NULL, gets the address
 * that routes to `remote`, with port 0. A Unix socket must be this user's. */
weft_status weft_dial(const weft_address *remote, int *fd, weft_address *local);
