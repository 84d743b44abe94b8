/* Users' own proxies: a FIFO, and a thread that feeds a handler from it. */
#include <stdatomic.h>
#include <stdio.h>
#include <weft/proxy.h>

#include "runtime/diagnostics/status_page.h"
#include "runtime/proxy/fifo.h"
#include "runtime/transport/poller.h"

/* A wave's threads may wait for room together, so all of their requests must fit. */
enum { LEAST_CAPACITY = 128, MOST_CAPACITY = 1 << 24 };

struct weft_proxy {
  weft_comm *comm;
  weft_proxy_options options;
  weft_fifo_end fifo;
  weft_idle idle;
  pthread_t thread;
  bool running, failed;
  atomic_bool stopping;
  sem_t bell, started;
  weft_status start_status;
  char start_error[WEFT_MESSAGE_BYTES];
};

/* Returns whether there was a request. */
static bool handle_next(weft_proxy *proxy) {
  weft_request request;
  if (proxy->failed || !weft_fifo_pop(&proxy->fifo, &request)) return false;
  /* After the pop, so that a request which follows a kernel's failure is known for one. */
  if ((proxy->failed = weft_health_failed(proxy->comm))) return false;
  weft_status status = proxy->options.handler(proxy->options.context, &request);
  if (status == WEFT_OK) return weft_fifo_publish(&proxy->fifo), true;
  weft_set_last_error("a proxy's handler on rank %d returned %s: %s", proxy->comm->rank, weft_status_name(status),
                      weft_last_error());
  weft_mesh_fail(proxy->comm->bootstrap->mesh, status);
  proxy->failed = true;
  return false;
}

static weft_status initialise_and_serve(weft_proxy *proxy) {
  WEFT_ON_DEVICE(proxy->comm->device);
  if (proxy->options.initializer) WEFT_TRY(proxy->options.initializer(proxy->options.context));
  sem_post(&proxy->started);
  for (weft_idle idle = proxy->idle; !atomic_load_explicit(&proxy->stopping, memory_order_acquire);) {
    if (handle_next(proxy)) idle.since_ns = 0;
    else weft_idle_rest(&idle, &proxy->bell);
  }
  /* No more than this can have arrived before the stop, and a kernel may go on pushing for ever. */
  for (uint64_t left = proxy->fifo.capacity; left && handle_next(proxy); left--) {
  }
  return WEFT_OK;
}

static void *serve(void *argument) {
  weft_proxy *proxy = argument;
  weft_status status = initialise_and_serve(proxy);
  if (status == WEFT_OK) return NULL;
  proxy->start_status = status;
  snprintf(proxy->start_error, sizeof proxy->start_error, "%s", weft_last_error());
  sem_post(&proxy->started);
  return NULL;
}

static weft_status set_up(weft_proxy *proxy, const weft_proxy_options *given) {
  weft_proxy_options *options = &proxy->options;
  WEFT_TRY(weft_options_read(given, options, sizeof *options));
  WEFT_REQUIRE(options->handler, "a proxy needs a handler; set it in the options");
  size_t capacity = options->capacity ? options->capacity : WEFT_FIFO_CAPACITY;
  WEFT_REQUIRE(capacity >= LEAST_CAPACITY && capacity <= MOST_CAPACITY && !(capacity & (capacity - 1)),
               "a FIFO cannot hold %zu requests; ask for a power of two from %d to %d", capacity, LEAST_CAPACITY,
               MOST_CAPACITY);
  WEFT_TRY(weft_idle_create(&proxy->idle));
  WEFT_ON_DEVICE(proxy->comm->device);
  return weft_fifo_open(proxy->comm, capacity, &proxy->fifo);
}

weft_status weft_proxy_create(weft_comm *comm, const weft_proxy_options *options, weft_proxy **made) {
  WEFT_REQUIRE(comm && made, "weft_proxy_create needs a comm and a place for the proxy");
  WEFT_TRY(weft_comm_status(comm));
  weft_proxy *proxy = calloc(1, sizeof *proxy);
  WEFT_ENSURE(proxy, "make a proxy");
  proxy->comm = comm;
  sem_init(&proxy->bell, 0, 0);
  sem_init(&proxy->started, 0, 0);
  weft_status status = set_up(proxy, options);
  if (status == WEFT_OK) *made = proxy;
  else weft_proxy_destroy(proxy);
  return status;
}

weft_fifo *weft_proxy_fifo(const weft_proxy *proxy) { return proxy->fifo.device; }

weft_status weft_proxy_start(weft_proxy *proxy) {
  WEFT_REQUIRE(proxy, "weft_proxy_start needs a proxy");
  WEFT_TRY(weft_comm_status(proxy->comm));
  WEFT_REQUIRE(!proxy->running, "the proxy is running already; stop it first");
  proxy->stopping = false;
  proxy->start_status = WEFT_OK;
  WEFT_TRY(weft_poller_start(proxy->comm->device, "weft-handler", &proxy->thread, serve, proxy));
  while (sem_wait(&proxy->started)) {
  }
  proxy->running = proxy->start_status == WEFT_OK;
  if (proxy->running) return WEFT_OK;
  pthread_join(proxy->thread, NULL);
  return WEFT_ERROR(proxy->start_status, "the proxy's thread could not start: %s", proxy->start_error);
}

void weft_proxy_stop(weft_proxy *proxy) {
  if (!proxy || !proxy->running || weft_mesh_inherited(proxy->comm->bootstrap->mesh)) return;
  proxy->stopping = true;
  weft_bell_ring(&proxy->bell);
  pthread_join(proxy->thread, NULL);
  proxy->running = false;
}

void weft_proxy_destroy(weft_proxy *proxy) {
  if (!proxy || weft_mesh_inherited(proxy->comm->bootstrap->mesh)) return;
  weft_proxy_stop(proxy);
  weft_fifo_close(&proxy->fifo);
  free(proxy);
}
