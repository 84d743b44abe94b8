/* A paged KV cache goes from one prefill process to decoders that come and go.
 *
 *   node0$ WEFT_SECRET=$(cat secret) kv_cache prefill node0:29400 3     serves until 3 decoders have come and gone
 *   node1$ WEFT_SECRET=$(cat secret) kv_cache decode node0:29400 7      asks for the pages of prompt 7
 */
#include <string.h>
#include <weft/transfers.h>

#include "examples/check.h"

enum { PAGE_BYTES = 16 << 10, PAGES = 64, PROMPT_PAGES = 8, MOST_DECODERS = 16 };

/* A decoder's cache, and the pages of it that are free for a prompt. */
typedef struct request {
  weft_segment_descriptor cache;
  uint32_t prompt, pages[PROMPT_PAGES];
} request;

/* The model is a stand-in: it fills each page with one byte. */
static int contents(uint32_t prompt, int page) { return (int)((prompt * PROMPT_PAGES + page) % 255 + 1); }

/* Each decoder's slot has pages of its own, so none is written again while a transfer reads it. */
static weft_status serve(weft_peer *decoder, int slot, weft_segment *cache, weft_stream stream) {
  request asked;
  size_t bytes;
  WEFT_TRY(weft_peer_receive(decoder, /*wait_ms*/ 0, &asked, sizeof asked, &bytes));
  if (bytes != sizeof asked) return WEFT_OK;

  weft_page list[PROMPT_PAGES];
  for (int i = 0; i < PROMPT_PAGES; i++) {
    list[i] = (weft_page){.to = (uint64_t)asked.pages[i] * PAGE_BYTES,
                          .from = ((uint64_t)i * MOST_DECODERS + slot) * PAGE_BYTES};
    WEFT_TRY(
        weft_memset((char *)weft_segment_base(cache) + list[i].from, contents(asked.prompt, i), PAGE_BYTES, stream));
  }
  weft_route *route;
  uint64_t ticket;
  WEFT_TRY(weft_route_create(decoder, cache, &asked.cache, &route));
  weft_pages pages = {sizeof pages,
                      list,
                      PROMPT_PAGES,
                      PAGE_BYTES,
                      .notification = &asked.prompt,
                      .notification_bytes = sizeof asked.prompt,
                      .ordered = true,
                      .stream = stream};
  weft_status status = weft_route_put(route, &pages, &ticket);
  weft_route_destroy(route); /* the transfer goes on, and the decoder asks again only when it has been notified */
  return status;
}

static void prefill(const weft_peer_options *options, int expected) {
  weft_listener *listener;
  weft_segment *cache;
  weft_stream stream;
  weft_peer *decoders[MOST_DECODERS] = {0};
  check(weft_stream_create(&stream));
  check(weft_segment_alloc((size_t)MOST_DECODERS * PROMPT_PAGES * PAGE_BYTES, &cache));
  check(weft_listener_create(options, &listener));
  for (int gone = 0, slot = 0; gone < expected; slot = (slot + 1) % MOST_DECODERS) {
    if (!decoders[slot]) check(weft_listener_accept(listener, /*wait_ms*/ 1, &decoders[slot]));
    if (!decoders[slot] || serve(decoders[slot], slot, cache, stream) == WEFT_OK) continue;
    printf("decoder %d has gone: %s\n", ++gone, weft_last_error());
    weft_peer_destroy(decoders[slot]);
    decoders[slot] = NULL;
  }
  weft_listener_destroy(listener);
  for (int slot = 0; slot < MOST_DECODERS; slot++) weft_peer_destroy(decoders[slot]);
  weft_segment_destroy(cache);
  weft_stream_destroy(stream);
}

static void decode(const weft_peer_options *options, uint32_t prompt) {
  weft_peer *peer;
  weft_segment *cache;
  check(weft_segment_alloc((size_t)PAGES * PAGE_BYTES, &cache));
  check(weft_peer_connect(options, &peer));
  request asked = {weft_segment_describe(cache), prompt};
  for (int i = 0; i < PROMPT_PAGES; i++) asked.pages[i] = (prompt + 11 * i) % PAGES;
  check(weft_peer_send(peer, &asked, sizeof asked));
  uint32_t arrived;
  size_t bytes;
  check(weft_peer_receive(peer, /*wait_ms*/ 600000, &arrived, sizeof arrived, &bytes));

  static uint8_t copy[PAGES][PAGE_BYTES];
  check(weft_memcpy(copy, weft_segment_base(cache), sizeof copy, NULL));
  check(weft_stream_synchronize(NULL));
  int right = 0;
  for (int i = 0; i < PROMPT_PAGES * PAGE_BYTES; i++)
    right += copy[asked.pages[i / PAGE_BYTES]][i % PAGE_BYTES] == contents(prompt, i / PAGE_BYTES);
  printf("prompt %u: %d of %d bytes are right\n", prompt, right, PROMPT_PAGES * PAGE_BYTES);
  weft_peer_destroy(peer);
  weft_segment_destroy(cache);
}

int main(int argc, char **argv) {
  if (argc != 4 || (strcmp(argv[1], "prefill") != 0 && strcmp(argv[1], "decode") != 0))
    return fputs("usage: kv_cache prefill HOST:PORT DECODERS, or kv_cache decode HOST:PORT PROMPT\n", stderr), 2;
  weft_peer_options options = {sizeof options, .address = argv[2]};
  int number = (int)strtol(argv[3], NULL, 10);
  if (!strcmp(argv[1], "prefill")) prefill(&options, number);
  else decode(&options, number);
  return 0;
}
