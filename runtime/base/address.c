#include "runtime/base/address.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/process.h"

enum { LOCAL_NAME_LENGTH = sizeof((weft_address){0}.local.name) - 1 };

static socklen_t length_of(const struct sockaddr *address) {
  if (address->sa_family == AF_UNIX) return offsetof(weft_address, local.name) + LOCAL_NAME_LENGTH;
  return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

static weft_address copy_of(const struct sockaddr *address) {
  weft_address copy;
  memset(&copy, 0, sizeof copy);
  memcpy(&copy, address, length_of(address));
  return copy;
}

/* Both families keep the port in the same place. */
static in_port_t *port_of(weft_address *address) { return &address->v4.sin_port; }

bool weft_address_is_loopback(const weft_address *address) {
  return address->any.sa_family == AF_INET ? ntohl(address->v4.sin_addr.s_addr) >> 24 == 127
                                           : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool weft_address_is_wildcard(const weft_address *address) {
  if (address->any.sa_family == AF_INET) return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
  return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

static bool is_link_local(const weft_address *address) {
  return address->any.sa_family == AF_INET ? ntohl(address->v4.sin_addr.s_addr) >> 16 == 0xa9fe
                                           : IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
}

weft_address_text weft_address_format(const weft_address *address) {
  weft_address_text result;
  if (address->any.sa_family == AF_UNIX)
    return snprintf(result.text, sizeof result.text, "@%.*s on this machine", LOCAL_NAME_LENGTH, address->local.name),
           result;
  char host[INET6_ADDRSTRLEN + IF_NAMESIZE] = "?", port[6] = "?";
  getnameinfo(&address->any, length_of(&address->any), host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  snprintf(result.text, sizeof result.text, address->any.sa_family == AF_INET ? "%s:%s" : "[%s]:%s", host, port);
  return result;
}

weft_address weft_address_local(uint64_t mark) {
  weft_address address = {.local = {AF_UNIX}};
  uid_t user = geteuid();
  snprintf(address.local.name, sizeof address.local.name, "weft-%016" PRIx64, weft_hash(mark, &user, sizeof user));
  return address;
}

bool weft_is_own_user(int fd) {
  struct ucred other;
  return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other}) && other.uid == geteuid();
}

static weft_status resolve(const char *host, int flags, weft_address *address) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags}, *found;
  int code = getaddrinfo(host, NULL, &hints, &found);
  WEFT_REQUIRE(code == 0, "cannot resolve \"%s\": %s; give rank 0's IP address instead", host, gai_strerror(code));
  *address = copy_of(found->ai_addr);
  for (struct addrinfo *other = found; other && is_link_local(address); other = other->ai_next)
    *address = copy_of(other->ai_addr);
  freeaddrinfo(found);
  return WEFT_OK;
}

/* Cuts "[interface:]host:port" up in place. Returns whether it has that form. */
static bool split(char *text, char **interface, char **host, long *port) {
  char *colon = strrchr(text, ':'), *bracket = strchr(text, '['), *end;
  if (!colon || colon == text) return false;
  *port = strtol(colon + 1, &end, 10);
  if (*end || *port < 1 || *port > 65535) return false;
  *colon = '\0';

  *interface = NULL;
  *host = text;
  char *divider = bracket ? (bracket > text ? bracket - 1 : NULL) : strchr(text, ':');
  if (divider) {
    if (*divider != ':' || divider == text) return false;
    *divider = '\0';
    *interface = text;
    *host = divider + 1;
  }
  if (!bracket) return **host && !strchr(*host, ':');
  if (colon[-1] != ']') return false;
  colon[-1] = '\0';
  return *++*host;
}

weft_status weft_address_parse(const char *text, char interface[WEFT_INTERFACE_BYTES], weft_address *address) {
  WEFT_SCOPED char *copy = strdup(text);
  WEFT_ENSURE(copy, "copy an address");
  char *named, *host;
  long port;
  WEFT_REQUIRE(split(copy, &named, &host, &port) && (!named || strlen(named) < IF_NAMESIZE),
               "\"%s\" is not an address; write it like node1:29400, eth0:10.0.0.1:29400 or [fd00::1]:29400", text);
  if (named) snprintf(interface, WEFT_INTERFACE_BYTES, "=%s", named);
  if (resolve(host, AI_NUMERICHOST, address) != WEFT_OK) {
    WEFT_TRY(resolve(host, 0, address));
    /* Many machines resolve their own name to loopback, where no other machine would find them. */
    if (weft_address_is_loopback(address) && strcmp(host, "localhost") != 0)
      WEFT_TRY(weft_address_choose(interface, address));
  }
  *port_of(address) = htons((uint16_t)port);
  return WEFT_OK;
}

static bool is_wanted(const char *interfaces, const char *name) {
  if (!*interfaces) return true;
  bool avoid = *interfaces == '^', whole = interfaces[avoid] == '=';
  for (const char *item = interfaces + avoid + whole; *item;) {
    size_t length = strcspn(item, ", ");
    if (length && !strncmp(item, name, length) && (!whole || !name[length])) return !avoid;
    item += length + (item[length] != '\0');
  }
  return avoid;
}

/* `format` reads a line of the routing table as an interface and a prefix length or mask, in either order. */
static bool has_default_route(const char *table, const char *format, const char *name) {
  FILE *file = fopen(table, "re");
  bool found = false;
  for (char line[256], first[40], second[40]; file && !found && fgets(line, sizeof line, file);) {
    if (sscanf(line, format, first, second) != 2) continue;
    const char *mask = !strcmp(first, name) ? second : !strcmp(second, name) ? first : "1";
    found = !mask[strspn(mask, "0")];
  }
  if (file) fclose(file);
  return found;
}

/* Higher is likelier to be reachable; 0 is of no use. */
static int merit(const struct ifaddrs *entry, const weft_address *address) {
  if (!(entry->ifa_flags & IFF_UP) || is_link_local(address)) return 0;
  bool v4 = address->any.sa_family == AF_INET;
  if (entry->ifa_flags & IFF_LOOPBACK) return 1 + v4;
  bool routes =
      v4 ? has_default_route("/proc/net/route", "%39s %*s %*s %*s %*s %*s %*s %39s", entry->ifa_name)
         : has_default_route("/proc/net/ipv6_route", "%*s %39s %*s %*s %*s %*s %*s %*s %*s %39s", entry->ifa_name);
  char path[64];
  snprintf(path, sizeof path, "/sys/class/net/%s/bridge", entry->ifa_name);
  return 3 + v4 + 2 * (access(path, F_OK) != 0) + 4 * !!(entry->ifa_flags & IFF_RUNNING) + 8 * routes;
}

weft_status weft_address_choose(const char *interfaces, weft_address *address) {
  struct ifaddrs *entries;
  WEFT_ENSURE(getifaddrs(&entries) == 0, "list the network interfaces");
  int best = 0;
  for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || !is_wanted(interfaces, entry->ifa_name)) continue;
    weft_address candidate = copy_of(entry->ifa_addr);
    int score = merit(entry, &candidate);
    if (score > best) best = score, *address = candidate;
  }
  freeifaddrs(entries);
  WEFT_REQUIRE(best,
               "no interface matching \"%s\" is up with an address that is not link-local; set "
               "WEFT_SOCKET_IFNAME to one that is",
               interfaces);
  return WEFT_OK;
}

weft_status weft_listen(weft_address *address, int *fd) {
  int listener = weft_fd_open_socket(address->any.sa_family, SOCK_STREAM), on = 1;
  WEFT_ENSURE(listener >= 0, "open a socket");
  socklen_t length = length_of(&address->any);
  /* A given port may still have connections winding down from the last rendezvous on it. */
  bool local = address->any.sa_family == AF_UNIX;
  if (!local && *port_of(address)) setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(listener, &address->any, length) || listen(listener, SOMAXCONN) ||
      getsockname(listener, &address->any, &length)) {
    weft_fd_close(listener);
    const char *reason = strerror(errno);
    return WEFT_ERROR(
        WEFT_SYSTEM, "cannot listen on %s: %s; %s", weft_address_format(address).text, reason,
        local ? "if another job is joining there, give this one another port in its address, MASTER_PORT or "
                "WEFT_ADDRESS"
              : "set WEFT_ADDRESS to a free port on rank 0's machine, or WEFT_SOCKET_IFNAME to another "
                "interface");
  }
  *fd = listener;
  return WEFT_OK;
}

weft_status weft_address_route(int fd, weft_address *address) {
  WEFT_ENSURE(getsockname(fd, &address->any, &(socklen_t){sizeof *address}) == 0, "learn a connection's address");
  *port_of(address) = 0;
  return WEFT_OK;
}

weft_status weft_dial(const weft_address *remote, int *fd, weft_address *local) {
  int dialler = weft_fd_open_socket(remote->any.sa_family, SOCK_STREAM);
  WEFT_ENSURE(dialler >= 0, "open a socket");
  if (connect(dialler, &remote->any, length_of(&remote->any)) && errno != EINPROGRESS) {
    weft_fd_close(dialler);
    WEFT_ENSURE(!weft_is_shortage(errno), "open a connection");
    const char *reason = strerror(errno);
    return WEFT_ERROR(WEFT_PEER_LOST, "%s: %s", weft_address_format(remote).text, reason);
  }
  if (remote->any.sa_family == AF_UNIX && !weft_is_own_user(dialler)) {
    weft_fd_close(dialler);
    return WEFT_ERROR(
        WEFT_INVALID,
        "another user listens at %s; give this job another port in its address, MASTER_PORT or WEFT_ADDRESS",
        weft_address_format(remote).text);
  }
  weft_status status = local ? weft_address_route(dialler, local) : WEFT_OK;
  if (status == WEFT_OK) *fd = dialler;
  else weft_fd_close(dialler);
  return status;
}
