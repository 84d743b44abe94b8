/* The proxy: one thread a device, which serves the ports of every comm on it for as long as there is one. */
#include <sched.h>

#include "runtime/proxy/state.h"

struct weft_device_proxy {
  weft_device_proxy *next;
  int device;
  weft_idle idle;
  pthread_t thread;
  sem_t bell;
  atomic_int contenders; /* for the lock, which the thread would otherwise take back at once */
  pthread_mutex_t lock;
  weft_ports *served; /* changes under both locks */
};

static pthread_mutex_t proxies_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static weft_device_proxy *proxies;

static void lock(weft_device_proxy *proxy) {
  proxy->contenders++;
  while (pthread_mutex_trylock(&proxy->lock)) sched_yield();
  proxy->contenders--;
}

static void unlock(weft_device_proxy *proxy) {
  pthread_mutex_unlock(&proxy->lock);
  weft_bell_ring(&proxy->bell);
}

void weft_ports_lock(const weft_ports *ports) { lock(ports->proxy); }
void weft_ports_unlock(const weft_ports *ports) { unlock(ports->proxy); }

void weft_comm_wake(weft_comm *comm) {
  const weft_ports *ports = comm ? comm->ports : NULL;
  if (ports) weft_bell_ring(&ports->proxy->bell);
}

static void *serve(void *argument) {
  weft_device_proxy *proxy = argument;
  for (bool wanted = true; wanted;) {
    bool busy = false;
    while (pthread_mutex_trylock(&proxy->lock)) sched_yield();
    wanted = proxy->served;
    for (weft_ports *ports = proxy->served; ports; ports = ports->next) busy |= weft_ports_serve(ports);
    pthread_mutex_unlock(&proxy->lock);
    if (proxy->contenders) sched_yield();
    if (busy) proxy->idle.since_ns = 0;
    else if (wanted) weft_idle_rest(&proxy->idle, &proxy->bell);
  }
  return NULL;
}

static weft_status enqueue_drains(weft_ports *ports, int slot) {
  WEFT_TRY(weft_ports_take_requests(ports, ports->fifo.capacity, &(bool){false}));
  for (int number = 0; number < WEFT_MAX_CHANNELS; number++) {
    weft_port *port = weft_port_on(ports, number, slot);
    if (port && slot >= 0) port->closed = true;
    if (!port || !port->used) continue;
    WEFT_TRY(weft_port_enqueue(port, (weft_request){.kind = WEFT_REQUEST_DRAIN | WEFT_REQUEST_FLUSH}, NULL, 0));
    port->used = false;
    ports->draining++;
  }
  return WEFT_OK;
}

bool weft_ports_drain(weft_ports *ports, int slot, int64_t patience_ms) {
  weft_ports_lock(ports);
  weft_status status = ports->failed ? WEFT_OK : enqueue_drains(ports, slot);
  if (status != WEFT_OK) weft_mesh_fail(ports->comm->bootstrap->mesh, status);
  weft_idle idle = {0};
  uint64_t rounds = ports->busy_rounds;
  for (int64_t end = weft_deadline(patience_ms); ports->draining && !ports->failed && weft_now_ms() < end;) {
    weft_ports_unlock(ports);
    weft_idle_rest(&idle, NULL);
    weft_ports_lock(ports);
    if (rounds != ports->busy_rounds) end = weft_deadline(patience_ms);
    rounds = ports->busy_rounds;
  }
  bool drained = !ports->draining && status == WEFT_OK;
  weft_ports_unlock(ports);
  return drained;
}

/* A program may exit with a live comm, and its peers are still owed what its kernels sent. This is registered after
 * the GPU runtime's own handler, and so runs while that still works. */
static void drain_at_exit(void) {
  pthread_mutex_lock(&proxies_lock);
  for (weft_device_proxy *proxy = proxies; proxy; proxy = proxy->next) {
    for (weft_ports *ports = proxy->served; ports; ports = ports->next) {
      weft_ports_drain(ports, -1, WEFT_LINGER_MS);
      lock(proxy);
      ports->exiting = true;
      unlock(proxy);
    }
  }
  pthread_mutex_unlock(&proxies_lock);
}

static void forget_in_child(void) {
  proxies_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  proxies = NULL;
}

static void watch_process(void) {
  pthread_atfork(NULL, NULL, forget_in_child);
  atexit(drain_at_exit);
}

static weft_status start(weft_ports *ports) {
  weft_device_proxy *proxy = calloc(1, sizeof *proxy);
  WEFT_ENSURE(proxy, "make a proxy");
  *proxy = (weft_device_proxy){proxies, ports->comm->device, ports->idle, .lock = PTHREAD_MUTEX_INITIALIZER,
                               .served = ports};
  sem_init(&proxy->bell, 0, 0);
  weft_status status = weft_poller_start(proxy->device, "weft-proxy", &proxy->thread, serve, proxy);
  if (status == WEFT_OK) ports->proxy = proxies = proxy;
  else free(proxy);
  return status;
}

static void join(weft_device_proxy *proxy, weft_ports *ports) {
  lock(proxy);
  ports->proxy = proxy;
  ports->next = proxy->served;
  proxy->served = ports;
  unlock(proxy);
}

weft_status weft_proxy_attach(weft_ports *ports) {
  weft_status status = WEFT_OK;
  pthread_once(&once, watch_process);
  pthread_mutex_lock(&proxies_lock);
  weft_device_proxy *proxy = proxies;
  while (proxy && proxy->device != ports->comm->device) proxy = proxy->next;
  if (proxy) join(proxy, ports);
  else status = start(ports);
  pthread_mutex_unlock(&proxies_lock);
  return status;
}

static void stop(weft_device_proxy *proxy) {
  weft_device_proxy **link = &proxies;
  while (*link != proxy) link = &(*link)->next;
  *link = proxy->next;
  pthread_join(proxy->thread, NULL);
  free(proxy);
}

void weft_proxy_detach(weft_ports *ports) {
  weft_device_proxy *proxy = ports->proxy;
  pthread_mutex_lock(&proxies_lock);
  lock(proxy);
  weft_ports **link = &proxy->served;
  while (*link != ports) link = &(*link)->next;
  *link = ports->next;
  unlock(proxy);
  if (!proxy->served) stop(proxy);
  pthread_mutex_unlock(&proxies_lock);
}
