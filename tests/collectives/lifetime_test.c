/* Ranks that are killed, fork, exit early, or run in containers of their own. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/collectives/fixture.h"

static const weft_coll_options usual = {0};

static void abort_two_comms(rank *r) {
  enum { GRAPHS = 50 };
  rank second = *r;
  OK(weft_stream_create(&second.stream));
  OK(weft_comm_create(&r->options, &second.comm));
  fixture both[] = {set_up(r, 4096, (weft_coll_options){.max_blocks = 2}),
                    set_up(&second, 4096, (weft_coll_options){.max_blocks = 2})};
  trial t = {1000, WEFT_F32};
  weft_graph *graphs[GRAPHS];
  for (int i = 0; i < GRAPHS; i++) {
    weft_stream stream = both[i % 2].r->stream;
    OK(weft_graph_begin(stream));
    OK(start(&both[i % 2], &t, stream));
    OK(weft_graph_end(stream, &graphs[i]));
  }
  for (int i = 0; i < 2; i++) prepare(&both[i], &t);
  for (int i = 0; i < GRAPHS && r->index != 2; i++) OK(weft_graph_launch(graphs[i], both[i % 2].r->stream));
  meet(r);
  if (r->index == 2) raise(SIGKILL);

  for (int i = 0; i < 2; i++) {
    fixture *f = &both[(i + r->index) % 2];
    FAILS(await_failure(f->r->comm), WEFT_PEER_LOST, "rank 2");
    weft_comm_abort(f->r->comm);
  }
  for (int i = 0; i < 2; i++) verify_failed(&both[i], &t);
  for (int i = 0; i < GRAPHS; i++) weft_graph_destroy(graphs[i]);
  for (int i = 0; i < 2; i++) tear_down(&both[i]);
  weft_comm_destroy(second.comm);
  weft_stream_destroy(second.stream);
  weft_comm_destroy(r->comm);

  r->options.ranks = r->count = 2;
  OK(weft_comm_create(&r->options, &r->comm));
  fixture fresh = set_up(r, 4096, usual);
  check_trial(&fresh, t);
  tear_down(&fresh);
}

Test(abort_hangs, survivors_abort_in_either_order_and_go_on) {
  needs_to_kill();
  RUN(abort_two_comms, 3, .processes = true, .killed = 1 << 2, .settings = {"WEFT_TIMEOUT_MS=0"});
}

static void fork_then_die(rank *r) {
  fixture f = set_up(r, 4096, usual);
  trial t = {1000, WEFT_F32};
  if (r->index == 1) {
    char *heap = strdup("the parent's");
    int status;
    pid_t reader = fork();
    if (!reader) exit(strcmp(heap, "the parent's") != 0 || weft_comm_status(r->comm) != WEFT_INVALID);
    EXPECT(waitpid(reader, &status, 0) == reader && status == 0);
    free(heap);
    if (!fork()) { /* the sleeper outlives its parent, until the test is done with it */
      for (int waited_ms = 0; waited_ms < 60000 && !r->board->flag; waited_ms += 10) sleep_ms(10);
      _exit(0);
    }
  }
  check_trial(&f, t);
  prepare(&f, &t);
  if (r->index == 0) OK(start(&f, &t, r->stream));
  meet(r);
  if (r->index == 1) raise(SIGKILL);
  FAILS(await_failure(r->comm), WEFT_PEER_LOST, "has died");
  verify_failed(&f, &t);
  r->board->flag = 1;
  tear_down(&f);
}

/* The child that exits has none of its parent's threads, so a leak check would miss what they point to. */
Test(fork, children_neither_harm_the_parent_nor_hide_its_death) {
  needs_to_kill();
  RUN(fork_then_die, 2, .processes = true, .killed = 1 << 1,
      .settings = {"WEFT_TIMEOUT_MS=0", "WEFT_HEARTBEAT_MS=0", "ASAN_OPTIONS=detect_leaks=0"});
}

typedef enum ending { EXIT_WITH_LIVE_COMM, DESTROY_IN_EXIT_HANDLER, DESTROY_AT_ONCE, ENDINGS } ending;

static fixture left_for_exit;

static void destroy_at_exit(void) {
  weft_coll_destroy(left_for_exit.coll);
  weft_comm_destroy(left_for_exit.r->comm);
  OK(weft_free(left_for_exit.memories[PLAIN]));
}

/* Rank 0 ends as soon as it can. Rank 1 is slower to start the last call, and looks at it only long after. */
static void end_before_the_peer(rank *r) {
  if (r->index == 0 && r->argument == DESTROY_IN_EXIT_HANDLER) atexit(destroy_at_exit);
  fixture f = left_for_exit = set_up(r, 400000, usual);
  trial t = {100000, WEFT_F32, .algorithm = "staged"};
  prepare(&f, &t);
  if (r->index == 1) sleep_ms(50);
  OK(start(&f, &t, r->stream));
  if (r->index == 0) {
    OK(weft_stream_synchronize(r->stream));
    if (r->argument != DESTROY_AT_ONCE) exit(0);
    tear_down(&f);
    return;
  }
  while (kill(r->board->pids[0], 0) == 0) sleep_ms(10);
  sleep_ms(200);
  verify(&f, &t);

  prepare(&f, &t); /* one call too many must not hang */
  OK(start(&f, &t, r->stream));
  verify_failed(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_PEER_LOST, "rank 0 has left the job");
  tear_down(&f);
}

Test(exit_and_teardown, is_prompt_and_spares_the_slower_peer) {
  for (long how = 0; how < ENDINGS; how++)
    RUN(end_before_the_peer, 2, how, .processes = true, .settings = {"WEFT_TIMEOUT_MS=0", "WEFT_CPU_JITTER_US=20000"});
}

static void reduce_every_way(rank *r) {
  fixture f = set_up(r, 40000, usual);
  FOR_EACH_ALGORITHM(f) check_trial(&f, (trial){10000, WEFT_F32, .algorithm = algorithm, .in = WINDOW, .out = WINDOW});
  tear_down(&f);
}

/* A coll is made on the child and runs there, whatever has become of the parent. */
static void run_everything_on(const rank *r, weft_comm *child) {
  rank member = *r;
  member.comm = child, member.index = weft_comm_rank(child), member.count = weft_comm_ranks(child);
  fixture f = set_up(&member, 1 << 16, (weft_coll_options){.max_blocks = 2});
  FOR_EACH_COLLECTIVE()
  check_trial(&f, (trial){1001, WEFT_BF16, .seed = collective, .collective = collective, .root = 1});
  tear_down(&f);
  weft_comm_destroy(child);
}

static void split_then_shrink(rank *r) {
  weft_comm *child;
  OK(weft_comm_split(r->comm, r->index % 2, -r->index, NULL, &child));
  run_everything_on(r, child);
  meet(r);
  if (r->index == 0) weft_comm_abort(r->comm);
  EXPECT(await_failure(r->comm) != WEFT_OK);
  if (r->index == 0) return;
  OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child));
  run_everything_on(r, child);
}

Test(children, run_every_collective_after_a_split_and_after_a_shrink) {
  RUN(split_then_shrink, 4, .processes = true);
  RUN(split_then_shrink, 6, .processes = true, .domains = "000111");
}

static void needs_namespaces(void) {
  char output[256];
  if (shell(output, sizeof output, "unshare --map-root-user --pid --fork --mount-proc --ipc true") != 0)
    lacks_tool("unshare, and leave to make namespaces");
  if (weft_setting("CUDA_MPS_PIPE_DIRECTORY")) cr_skip_test("an MPS client needs the server's /dev/shm");
}

static void as_process_1(rank *r) {
  EXPECT(getpid() == 1);
  glob_t gpus; /* counted without CUDA, which reads the variable when it starts */
  char own[24] = "0";
  if (glob("/dev/nvidia[0-9]*", 0, NULL, &gpus) == 0) snprintf(own, sizeof own, "%zu", r->index % gpus.gl_pathc);
  globfree(&gpus);
  setenv("CUDA_VISIBLE_DEVICES", own, 0);
  OK(weft_stream_create(&r->stream));
  OK(weft_comm_create(&r->options, &r->comm));
  EXPECT(weft_comm_device(r->comm) == 0);
  reduce_every_way(r);
}

Test(mistaken_neighbours, one_host_name_one_pid_and_each_a_device_0) {
  needs_namespaces();
  RUN(as_process_1, 2, .processes = true, .bare = true,
      .wrapper = {"unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc", "--ipc"});
}

Test(container_limits, a_small_or_full_dev_shm_does_not_matter) {
  static const char *const scripts[] = {
      "mount -t tmpfs -o size=64m none /dev/shm && exec \"$@\"",
      "mount -t tmpfs -o size=4k none /dev/shm && head -c 4096 /dev/zero >/dev/shm/full && exec \"$@\""};
  needs_namespaces();
  for (int i = 0; i < 2; i++)
    RUN(reduce_every_way, 2, .processes = true, .settings = {i ? "WEFT_PEER_ACCESS=0" : NULL},
        .wrapper = {"unshare", "--map-root-user", "--mount", "sh", "-c", scripts[i], "sh"});
}

Test(lazy_kernel_loading, does_not_hang_ranks_that_share_a_context) {
  if (on_cpu()) cr_skip_test("this needs a GPU");
  RUN(reduce_every_way, 4, .settings = {"CUDA_MODULE_LOADING=LAZY"});
}
