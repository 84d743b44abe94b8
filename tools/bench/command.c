/* `weft bench`: checks and times collectives, weft's or those of any library with NCCL's interface. */
#include "tools/bench/bench.h"

#include <err.h>
#include <sys/param.h>

#include "tools/cli/commands.h"
#include "tools/cli/job.h"

/* NCCL's own choice of blocks hangs where ranks share a GPU, since they do not all fit. So there it gets a rank's share
 * of the SMs, once as a limit and once as a demand. */
static int default_ranges(const bench *b, block_range *ranges) {
  enum { MOST_OF_NCCL = 64 };
  int mine = weft_comm_topology(b->comm)->ranks_per_device, ranks = weft_comm_ranks(b->comm), all[ranks], sharers = 1;
  check(weft_bootstrap_allgather(weft_comm_bootstrap(b->comm), &mine, all, sizeof mine));
  for (int r = 0; r < ranks; r++) sharers = MAX(sharers, all[r]);
  if (!b->options->seeded || sharers == 1) return 1;
  int processors = 1 << (31 - __builtin_clz(b->device.processors)); /* clusters of blocks cannot fill them all */
  int share = MAX(1, MIN(processors / sharers, MOST_OF_NCCL));
  ranges[0] = (block_range){0, share};
  ranges[1] = (block_range){share, share};
  return 2;
}

static void add_subject(bench *b, const char *path, bool is_peer, block_range blocks, size_t room) {
  subject *s = &b->subjects[b->subject_count++];
  *s = (subject){path ?: "weft", is_peer, blocks};
  begin_work(b, "the start of %s", s->name);
  subject_open(s, b->comm, path, room, b->options->eager);
  if (!is_peer && b->options->eager != 1 && !(path && on_cpu())) subject_hold_buffers(s, b->stream);
  end_work();
}

static void add_subjects(bench *b) {
  const bench_options *o = b->options;
  size_t room = o->seeded ? room_for_cells(b) : room_for_tables(b);
  block_range defaults[MOST_RANGES] = {{0}};
  const block_range *ranges = o->range_count ? o->ranges : defaults;
  int range_count = o->range_count ?: default_ranges(b, defaults);
  if (o->seeded || !(o->library_count || o->drop_in)) add_subject(b, NULL, false, (block_range){0}, room);
  if (o->drop_in) add_subject(b, o->drop_in, false, (block_range){0}, room);
  for (int i = 0; i < o->library_count; i++)
    for (int k = 0; k < range_count; k++) add_subject(b, o->libraries[i], true, ranges[k], room);
  await_registrations();
}

/* What has been measured survives a later case that hangs, since lines are not held back. */
static void open_output(bench *b) {
  const bench_options *o = b->options;
  if (weft_comm_rank(b->comm) != 0) return;
  b->prints = !o->json;
  if (o->json) b->json = stdout;
  if (!o->json_file) return;
  if (!(b->json = fopen(o->json_file, "we"))) err(1, "cannot write %s", o->json_file);
  setlinebuf(b->json);
}

static void close_output(const bench *b) {
  if (b->json && b->json != stdout && (ferror(b->json) || fclose(b->json)))
    errx(1, "cannot write %s: a part of it is lost", b->options->json_file);
}

int bench_command(int argc, char **argv) {
  static bench_options options;
  read_bench_options(argc, argv, &options);
  setlinebuf(stdout);
  bench b = {&options, join()};
  if (options.root >= weft_comm_ranks(b.comm))
    errx(USAGE_ERROR, "-r is %d, but the last rank is %d", options.root, weft_comm_ranks(b.comm) - 1);
  open_output(&b);
  check(weft_device_describe(weft_comm_device(b.comm), &b.device));
  check(weft_stream_create(&b.stream));
  b.checker = checker_create(b.comm, b.stream);
  add_subjects(&b);

  if (options.seeded) run_cells(&b);
  else run_tables(&b);
  if (weft_comm_rank(b.comm) == 0 && (b.any_wrong || !b.any_measured))
    warnx(b.any_wrong ? "some results are wrong" : "every case was skipped");

  begin_work(&b, "closing the comms");
  check(weft_bootstrap_barrier(weft_comm_bootstrap(b.comm)));
  checker_destroy(b.checker);
  for (int i = b.subject_count - 1; i >= 0; i--) subject_close(&b.subjects[i]);
  weft_comm_destroy(b.comm);
  weft_stream_destroy(b.stream);
  end_work();
  close_output(&b);
  return b.any_wrong || !b.any_measured;
}
