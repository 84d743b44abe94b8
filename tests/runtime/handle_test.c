/* Sharing memory by handles, without a window. */
#include <unistd.h>

#include "runtime/gpu/gpu.h"
#include "runtime/memory/fd_passing.h"
#include "tests/harness/ranks.h"

static void handles(rank *r) {
  weft_handle *notes = (weft_handle *)r->board->notes;
  weft_offer *offers[3] = {NULL};
  char *own, *first, *second, *late = NULL;
  OK(weft_alloc(1 << 20, (void **)&own));
  if (r->index == 0) {
    upload(r, own + 4104, &(uint64_t){42}, 8);
    OK(weft_export(own + 4104, 8, &offers[0], &notes[0]));
    OK(weft_export(own, 1 << 20, &offers[1], &notes[1]));
    FAILS(weft_export(own + 8, 4 << 20, &offers[2], &notes[2]), WEFT_INVALID, "past the end");
  }
  meet(r);
  OK(weft_import(&notes[0], (void **)&first));
  OK(weft_import(&notes[1], (void **)&second));
  EXPECT_THAT(first == second + 4104, "one allocation was opened twice");
  meet(r);
  if (r->index == 0) weft_withdraw(offers[0]), weft_withdraw(offers[1]);
  OK(weft_free(own));
  OK(weft_free(second));
  meet(r);
  EXPECT(word_at(r, first) == 42);
  meet(r);
  OK(weft_free(first));
  meet(r);
  FAILS(weft_free(first), WEFT_INVALID, "freed already");
  EXPECT(weft_import(&notes[0], (void **)&late) != WEFT_OK && !late);
  FAILS(weft_import(&(weft_handle){{1}}, (void **)&late), WEFT_INVALID, "weft_export");
  FAILS(weft_alloc(0, (void **)&late), WEFT_INVALID, "0 bytes");
  FAILS(weft_alloc((size_t)1 << 44, (void **)&late), WEFT_EXHAUSTED, "less");
}

Test(handles, lead_to_interior_pointers_and_are_counted) {
  RUN(handles, 2, .processes = true);
  RUN(handles, 2);
}

static void descriptors(rank *r) {
  (void)r;
  int ends[2], fd = -1;
  char byte = 0;
  weft_fd_server *fd_server;
  weft_fd_server_address address, guess;
  EXPECT(pipe(ends) == 0);
  OK(weft_fd_server_start(ends[0], &fd_server, &address));
  guess = address;
  guess.token[15] ^= 1;
  FAILS(weft_fd_server_fetch(&guess, &fd), WEFT_INVALID, "does not accept");
  EXPECT(fd == -1);
  OK(weft_fd_server_fetch(&address, &fd));
  EXPECT(write(ends[1], "x", 1) == 1 && read(fd, &byte, 1) == 1 && byte == 'x');
  weft_fd_server_stop(fd_server);
  FAILS(weft_fd_server_fetch(&address, &fd), WEFT_UNSUPPORTED, "withdrawn");
}

Test(handles, a_descriptor_goes_only_to_holders_of_its_token) { RUN(descriptors, 1, .bare = true); }

// NOLINTBEGIN(bugprone-reserved-identifier)
/* By the link's --wrap, these two stand for a vendor whose memory has two kinds of handle, of which `working_kinds`
 * work. */
static int working_kinds = -1;
static char vendor_memory[64];

weft_status __real_weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd);
weft_status __wrap_weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd) {
  if (working_kinds < 0) return __real_weft_gpu_export(region, ipc, fd);
  ipc->kinds = 1U << WEFT_HANDLE_FABRIC | 1U << WEFT_HANDLE_LEGACY;
  return WEFT_OK;
}

weft_status __real_weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes,
                                 weft_region *region);
weft_status __wrap_weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes,
                                 weft_region *region) {
  if (working_kinds < 0) return __real_weft_gpu_open(ipc, kind, fd, bytes, region);
  if (!(working_kinds >> kind & 1)) return WEFT_ERROR(WEFT_GPU, "way %d is shut", kind);
  *region = (weft_region){.base = vendor_memory + kind, .bytes = bytes, .origin = WEFT_OPENED};
  return WEFT_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static void fall_back_between_ways(rank *r) {
  weft_offer *offer;
  char own[8], *opened = NULL;
  working_kinds = 0;
  OK(weft_export(own, sizeof own, &offer, (weft_handle *)r->board->notes[r->index]));
  meet(r);
  const weft_handle *theirs = (weft_handle *)r->board->notes[1 - r->index];
  FAILS(weft_import(theirs, (void **)&opened), WEFT_GPU,
        "by fabric handle: way 1 is shut; by legacy handle: way 2 is shut");
  for (int best = WEFT_HANDLE_LEGACY; best >= WEFT_HANDLE_FABRIC; best--) {
    working_kinds |= 1 << best;
    OK(weft_import(theirs, (void **)&opened));
    EXPECT(opened == vendor_memory + best);
    OK(weft_free(opened));
  }
  weft_withdraw(offer);
}

Test(handles, the_importer_takes_the_first_way_that_works) {
  if (!on_cpu()) cr_skip_test("this stands in for the vendor, on the CPU target");
  RUN(fall_back_between_ways, 2, .processes = true, .bare = true);
}
