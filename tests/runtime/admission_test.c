/* Who may join a job, and what a job needs in order to start. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/bootstrap/socket.h"
#include "runtime/bootstrap/visit.h"
#include "tests/harness/ranks.h"

/* The link's --wrap lets weft take itself for another user than the kernel says, with no need of root. */
static atomic_int pretence;

// NOLINTBEGIN(bugprone-reserved-identifier)
uid_t __real_geteuid(void);
uid_t __wrap_geteuid(void) { return __real_geteuid() + pretence; }
// NOLINTEND(bugprone-reserved-identifier)

static bool gets_a_challenge(const weft_address *address) {
  weft_header header = {WEFT_FRAME_CHALLENGE};
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  EXPECT(fd >= 0 && connect(fd, &address->any, offsetof(weft_address, local.name) + strlen(address->local.name)) == 0);
  EXPECT(send(fd, &header, sizeof header, 0) == sizeof header);
  bool answered = recv(fd, &header, sizeof header, MSG_WAITALL) > 0;
  close(fd);
  return answered;
}

static void two_users(rank *r) {
  weft_job own, found;
  weft_bootstrap *b;
  r->options.ranks = 2;
  r->options.rank = 1;
  OK(weft_job_read(&r->options, &own));
  pretence = 1;
  OK(weft_job_read(&r->options, &found));
  EXPECT(strcmp(own.rendezvous.address.local.name, found.rendezvous.address.local.name) != 0);
  OK(weft_rendezvous_host(&found.rendezvous, 0, NULL, NULL));
  EXPECT(!gets_a_challenge(&found.rendezvous.address));
  FAILS(weft_bootstrap_create(&r->options, &b), WEFT_INVALID, "another user listens");
  pretence = 0;
  EXPECT(gets_a_challenge(&found.rendezvous.address));
}

Test(admission, on_one_machine_neither_side_takes_another_user) { RUN(two_users, 1, .bare = true); }

/* Sets the variables of "NAME=value NAME=value", in the place of those that it set last. */
static void describe(const char *variables) {
  static char last[512];
  char *rest, name[64], value[64];
  for (char *word = strtok_r(last, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
    if (sscanf(word, "%63[^=]", name)) unsetenv(name);
  snprintf(last, sizeof last, "%s", variables);
  for (int used; sscanf(variables, " %63[^=]=%63s%n", name, value, &used) == 2; variables += used)
    setenv(name, value, 1);
}

/* Reading a job makes no connection, so nothing goes to these addresses. */
static void across_machines(rank *r) {
  (void)r;
  static const char *const jobs[] = {
      "RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none",
      "RANK=0 WORLD_SIZE=4 MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 TORCHELASTIC_USE_AGENT_STORE=False",
      "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=2 SLURM_JOB_ID=7 SLURM_STEP_NODELIST=192.0.2.[1-2]",
      "PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=2 WEFT_ADDRESS=192.0.2.1:29400",
      "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_MCA_orte_precondition_transports=7 WEFT_ADDRESS=192.0.2.1:1",
      "WEFT_RANK=1 WEFT_RANKS=4 WEFT_ADDRESS=192.0.2.1:29400"};
  weft_job found;
  for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
    describe(jobs[i]);
    FAILS(weft_job_read(NULL, &found), WEFT_INVALID, "set WEFT_SECRET");
    setenv("WEFT_SECRET", "given", 1);
    OK(weft_job_read(NULL, &found));
    EXPECT(!strcmp((char *)found.rendezvous.secret, "given") && found.rendezvous.address.any.sa_family == AF_INET);
    unsetenv("WEFT_SECRET");
  }
  describe(
      "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_MCA_orte_hnp_uri=7 "
      "OMPI_MCA_orte_precondition_transports=drawn WEFT_ADDRESS=192.0.2.1:29400");
  OK(weft_job_read(NULL, &found));
  EXPECT(!strcmp((char *)found.rendezvous.secret, "drawn"));

  /* What a launcher says of its own job does not hold for ranks that place themselves. */
  describe("RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2");
  weft_options placed = {sizeof placed, 1, 2, .address = "192.0.2.1:29400", .secret = ""};
  FAILS(weft_job_read(&placed, &found), WEFT_INVALID, "set WEFT_SECRET");
  describe(
      "RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 "
      "TORCHELASTIC_USE_AGENT_STORE=True WEFT_ADDRESS=192.0.2.1:29400");
  FAILS(weft_job_read(&(weft_options){sizeof placed, 3, 4}, &found), WEFT_INVALID, "set WEFT_SECRET");
  OK(weft_job_read(&(weft_options){sizeof placed, 1, 2}, &found));
}

Test(admission, across_machines_takes_a_secret) { RUN(across_machines, 1, .bare = true); }

static void wildcard(rank *r) {
  r->options.ranks = 2;
  r->options.address = r->argument ? "[::]:29400" : "0.0.0.0:29400";
  FAILS(weft_job_read(&r->options, &(weft_job){0}), WEFT_INVALID, "give every rank the same address");
}

Test(joining, at_a_wildcard_address_is_refused) {
  for (long v6 = 0; v6 < 2; v6++) RUN(wildcard, 1, v6, .bare = true);
}

static void ports_taken(rank *r) {
  char variables[256];
  const char *port = strchr(r->options.address, ':') + 1;
  snprintf(variables, sizeof variables,
           "RANK=%d WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none MASTER_PORT=%s", r->index, port);
  describe(variables);
  weft_launcher said;
  OK(weft_launcher_read(2, &said));
  int listener;
  weft_address taken = {
      .v4 = {AF_INET, htons(r->index ? strtoul(port, NULL, 10) : 20000 + said.mark % 9000), {htonl(INADDR_LOOPBACK)}}};
  weft_listen(&taken, &listener); /* if it fails, the port is taken all the same */
  meet(r);
  r->options.secret = NULL;
  for (int by_address = 0; by_address < 2; by_address++) {
    weft_bootstrap *b;
    OK(weft_bootstrap_create(by_address ? &r->options : NULL, &b));
    weft_bootstrap_destroy(b);
  }
}

Test(admission, on_one_machine_takes_neither_a_port_nor_a_secret) {
  RUN(ports_taken, 2, .bare = true, .processes = true);
}

/* Each rank plays a launcher of its own. */
static void nameless_jobs(rank *r) {
  int ends[2];
  char variables[128];
  weft_launcher said;
  EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  snprintf(variables, sizeof variables, "PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2 PMI_FD=%d", ends[0]);
  describe(variables);
  OK(weft_launcher_read(2, &said));
  memcpy(r->board->notes[r->index], &said.mark, sizeof said.mark);
  meet(r);
  EXPECT(memcmp(r->board->notes[0], r->board->notes[1], sizeof said.mark) != 0);
}

Test(admission, keeps_two_jobs_of_mpich_apart) { RUN(nameless_jobs, 2, .bare = true, .processes = true); }

/* Rank 0 stands where the id leads, without its secret, and makes up a table. */
static void false_host(rank *r) {
  static const char secret[] = "what must not be sent";
  weft_rendezvous_address *id = (weft_rendezvous_address *)r->board->notes[0];
  int listener = -1;
  if (r->index == 0) {
    *id = (weft_rendezvous_address){WEFT_RENDEZVOUS_MAGIC, {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}}};
    memcpy(id->secret, secret, sizeof secret);
    OK(weft_listen(&id->address, &listener));
  }
  meet(r);
  if (r->index == 1) {
    weft_options options = {sizeof options, 0, 1, (const weft_id *)id};
    FAILS(weft_bootstrap_create(&options, &(weft_bootstrap *){NULL}), WEFT_PEER_LOST, "something else answered");
    return;
  }
  struct {
    weft_header header;
    weft_join join;
  } heard;
  EXPECT(listener >= 0 && poll(&(struct pollfd){listener, POLLIN, 0}, 1, -1) == 1);
  int fd = accept(listener, NULL, NULL);
  EXPECT(fd >= 0 && recv(fd, &heard.header, sizeof heard.header, MSG_WAITALL) == sizeof heard.header);
  EXPECT(send(fd, &heard.header, sizeof heard.header, 0) == sizeof heard.header);
  EXPECT(recv(fd, &heard, sizeof heard, MSG_WAITALL) == sizeof heard && heard.header.kind == WEFT_FRAME_JOIN);
  EXPECT(!memmem(&heard, sizeof heard, secret, 8));
  EXPECT(send(fd, &(weft_header){WEFT_FRAME_TABLE, sizeof heard.join.info}, sizeof(weft_header), 0) > 0);
  EXPECT(send(fd, &heard.join.info, sizeof heard.join.info, 0) > 0);
}

Test(admission, a_false_host_neither_learns_the_secret_nor_is_believed) { RUN(false_host, 2, .bare = true); }

/* A rank has read the last rendezvous's notice in the store, and by now the next is open at the same address. */
static void old_notice(rank *r) {
  weft_job found;
  uint64_t challenge;
  WEFT_SCOPED_RANK_TABLE(table);
  EXPECT(table.infos = calloc(1, sizeof *table.infos));
  OK(weft_job_read(&r->options, &found));
  OK(weft_rendezvous_host(&found.rendezvous, 0, NULL, &challenge));
  weft_visit visit = weft_visit_begin(&found, NULL, &table);
  visit.challenge = challenge + 1;
  FAILS(weft_visit_call(&visit, found.rendezvous.address, false), WEFT_PEER_LOST, "something else answered");
  EXPECT(visit.reply != WEFT_VERDICT);
  visit.challenge = challenge;
  OK(weft_visit_call(&visit, found.rendezvous.address, false));
}

Test(admission, an_old_notice_is_no_error) { RUN(old_notice, 1, .bare = true); }

/* The values are OpenSSL's, for a key and messages of the bytes 0, 1, 2 and so on. */
Test(admission, proofs_are_siphash) {
  static const struct {
    size_t bytes;
    const char *mac;
  } cases[] = {{0, "A3817F04BA25A8E66DF67214C7550293"},
               {7, "A1F1EBBED8DBC153C0B84AA61FF08239"},
               {8, "3B62A9BA6258F5610F83E264F31497B4"},
               {15, "5493E99933B0A8117E08EC0F97CFC3D9"}};
  weft_proof counting = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    weft_proof mac = weft_siphash(counting, &counting, cases[i].bytes);
    char text[33];
    for (size_t at = 0; at < sizeof mac; at++) snprintf(text + 2 * at, 3, "%02X", mac.bytes[at]);
    cr_expect_str_eq(text, cases[i].mac);
  }
}

static void parts_of_a_description(rank *r) {
  (void)r;
  static const char *const refused[][2] = {{"RANK=1", "RANK is set, but WORLD_SIZE is not"},
                                           {"RANK=0", "RANK is set, but WORLD_SIZE is not"},
                                           {"WORLD_SIZE=4 LOCAL_RANK=1", "WORLD_SIZE is set, but RANK is not"},
                                           {"WORLD_SIZE=1 LOCAL_RANK=1", "LOCAL_RANK is set"},
                                           {"WEFT_RANKS=1 RANK=0 WORLD_SIZE=2", "WEFT_RANK is not"},
                                           {"LOCAL_RANK=1", "LOCAL_RANK is set"},
                                           {"LOCAL_WORLD_SIZE=2", "LOCAL_WORLD_SIZE is set"},
                                           {"PMI_RANK=1", "PMI_SIZE is not"},
                                           {"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK is not"},
                                           {"SLURM_PROCID=1 SLURM_JOB_ID=7", "SLURM_STEP_NUM_TASKS is not"},
                                           {"RANK=1 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", "WORLD_SIZE is not"},
                                           {"WEFT_RANKS=2 RANK=0 WORLD_SIZE=2", "WEFT_RANK is not"},
                                           {"WEFT_ADDRESS=127.0.0.1:29400", "WEFT_ADDRESS says how the ranks meet"}};
  weft_job found;
  for (size_t i = 0; i < sizeof refused / sizeof *refused; i++) {
    describe(refused[i][0]);
    FAILS(weft_job_read(NULL, &found), WEFT_INVALID, refused[i][1]);
    OK(weft_job_read(&(weft_options){sizeof(weft_options), .ranks = 1}, &found));
  }
  describe("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_JOB_ID=7 LOCAL_RANK=0 MASTER_ADDR=localhost"); /* a batch script */
  OK(weft_job_read(NULL, &found));
  FAILS(weft_job_read(&(weft_options){sizeof(weft_options), .address = "127.0.0.1:1"}, &found), WEFT_INVALID,
        "an address says");
  FAILS(weft_job_read(
            &(weft_options){sizeof(weft_options), .id = (weft_id *)&(weft_rendezvous_address){WEFT_RENDEZVOUS_MAGIC}},
            &found),
        WEFT_INVALID, "an id says");
  describe("WORLD_SIZE=1 PMI_SIZE=1 WEFT_RANKS=1");
  OK(weft_job_read(NULL, &found));
  EXPECT(found.ranks == 1);
  describe("WORLD_SIZE=4 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=1");
  OK(weft_job_read(NULL, &found));
  EXPECT(found.rank == 3 && found.ranks == 4);
}

Test(joining, part_of_a_description_is_never_a_job_of_one_rank) { RUN(parts_of_a_description, 1, .bare = true); }
