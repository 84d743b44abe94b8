/* Teams, properties, addresses in windows, and the calls that weft refuses. */
#include "tests/nccl/fixture.h"

static bool is_team(ncclTeam_t team, int ranks, int own, int stride) {
  return team.nRanks == ranks && team.rank == own && team.stride == stride;
}

static ncclCommProperties_t properties_of(ncclComm_t comm, size_t size) {
  ncclCommProperties_t properties = {size, WEFT_NCCL_MAGIC, NCCL_VERSION_CODE, .ginType = 77, .commHash = 77};
  DONE(ncclCommQueryProperties, comm, &properties);
  return properties;
}

/* The argument is how many ranks a team of NCCL's has. */
static void teams(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int size = (int)r->argument, own = r->index;
  ncclTeam_t lsa = NCCL(ncclTeamLsa, comm), rail = NCCL(ncclTeamRail, comm);
  EXPECT(is_team(NCCL(ncclTeamWorld, comm), r->count, own, 1) && is_team(lsa, size, own % size, 1));
  EXPECT(is_team(rail, r->count / size, own / size, size) && is_team(NCCL(ncclTeamCftMultimem, comm), 1, 0, 1));
  EXPECT(NCCL(ncclTeamRankToWorld, comm, rail, 0) == own % size &&
         NCCL(ncclTeamRankToWorld, comm, lsa, 0) == own - own % size);
  EXPECT(NCCL(ncclTeamRankToLsa, comm, NCCL(ncclTeamWorld, comm), own) == own % size);

  ncclCommProperties_t all = properties_of(comm, sizeof all),
                       old = properties_of(comm, offsetof(ncclCommProperties_t, commHash));
  EXPECT(all.rank == own && all.nRanks == r->count && all.nLsaTeams == r->count / size && !all.ginType);
  EXPECT(all.hostRmaSupport == (size == r->count) && !all.deviceApiSupport && old.rank == own && old.commHash == 77);
  EXPECT(sum_over(r, comm, (uint32_t)all.commHash) == r->count * (int64_t)(uint32_t)all.commHash && all.commHash != 77);
  REFUSED(ncclInvalidArgument, "NCCL_COMM_PROPERTIES_INITIALIZER", ncclCommQueryProperties, comm,
          &(ncclCommProperties_t){0});
  DONE(ncclCommDestroy, comm);
  EXPECT(!NCCL(ncclTeamWorld, comm).nRanks && NCCL(ncclTeamRankToWorld, comm, lsa, 0) == -1);
}

Test(teams, of_one_domain) { RUN(teams, 3, 3, .bare = true, .processes = true); }
Test(teams, of_two_domains) { RUN(teams, 4, 2, .bare = true, .processes = true, .domains = "0011"); }
Test(teams, of_domains_that_differ) { RUN(teams, 3, 1, .bare = true, .processes = true, .domains = "001"); }

static void pointers(rank *r) {
  ncclComm_t other = join(r, NULL), comm = join(r, NULL);
  ncclWindow_t window;
  int64_t *buffer;
  void *found, *same;
  DONE(ncclMemAlloc, (void **)&buffer, 4096);
  upload(r, buffer + 1, &(int64_t){100 + r->index}, 8);
  DONE(ncclCommWindowRegister, comm, buffer, 4096, &window, 1);
  DONE(ncclWinGetUserPtr, comm, window, &found);
  EXPECT(found == buffer);
  for (int peer = 0; peer < r->count; peer++) {
    DONE(ncclGetPeerDevicePointer, window, 8, peer, &found);
    EXPECT(!found == (peer / 2 != r->index / 2));
    if (!found) continue;
    DONE(ncclGetLsaDevicePointer, window, 8, peer % 2, &same);
    EXPECT(same == found && word_at(r, found) == 100U + peer);
  }
  DONE(ncclGetLsaMultimemDevicePointer, window, 0, &found);
  DONE(ncclGetLsaMultimemDevicePointer, window, 16, &same);
  EXPECT(properties_of(comm, sizeof(ncclCommProperties_t)).multimemSupport ? same == (char *)found + 16 : !same);
  REFUSED(ncclInvalidArgument, "no rank 2 of 2", ncclGetLsaDevicePointer, window, 0, 2, &found);
  REFUSED(ncclInvalidArgument, "the offset is 4096", ncclGetPeerDevicePointer, window, 4096, r->index, &found);
  REFUSED(ncclInvalidArgument, "not a window of this comm", ncclWinGetUserPtr, other, window, &found);
  meet(r);
  DONE(ncclCommWindowDeregister, comm, window);
  REFUSED(ncclInvalidArgument, "not a window of any comm", ncclGetPeerDevicePointer, window, 0, 0, &found);
  DONE(ncclCommDestroy, comm);
  DONE(ncclCommDestroy, other);
}

Test(memory, a_window_has_the_addresses_of_its_domain) {
  RUN(pointers, 4, .bare = true, .processes = true, .domains = "0011");
}

static void lacking(rank *r) {
  (void)r;
  ncclEncryptionConfig_t encryption = {sizeof encryption, WEFT_NCCL_MAGIC, NCCL_VERSION_CODE};
  DONE(ncclSetEncryption, &encryption);
  encryption.mode = 1;
  REFUSED(ncclInvalidUsage, "does not encrypt", ncclSetEncryption, &encryption);
  REFUSED(ncclInvalidUsage, "weft does not have ncclParamBind; set WEFT_NCCL_LIBRARY", ncclParamBind,
          &(ncclParamHandle_t){0}, "NCCL_DEBUG");
  REFUSED(ncclInvalidUsage, "weft does not have ncclGetPeerDeviceLeInfo", ncclGetPeerDeviceLeInfo, NULL, 0, 0, NULL,
          NULL);
  EXPECT(NCCL(ncclLLA2ACalcSlots, 3, 12) == 6);
}

Test(library, says_what_it_lacks) { RUN(lacking, 1, .bare = true); }
