/* A comm's teams and properties. A fall-back answers for itself, since its device API must agree with the answers. */
#include <string.h>
#include <sys/param.h>

#include "bindings/nccl/fallback.h"

static int gcd(int a, int b) { return b ? gcd(b, a % b) : a; }

/* NCCL's teams are runs of consecutive ranks, all of one length. */
static ncclTeam_t own_lsa_team(const weft_comm *comm) {
  int size = weft_comm_ranks(comm);
  for (int r = 1; r < weft_comm_ranks(comm); r++)
    if (weft_comm_domain(comm, r) != weft_comm_domain(comm, r - 1)) size = gcd(size, r);
  if (weft_comm_topology(comm)->link == WEFT_LINK_HOST) size = 1;
  return (ncclTeam_t){size, weft_comm_rank(comm) % size, 1};
}

ncclTeam_t weft_nccl_lsa_team(ncclComm_t comm) {
  __auto_type theirs = FALLBACK_FUNCTION(ncclTeamLsa);
  return comm->fallback_comm && theirs ? theirs(comm->fallback_comm) : own_lsa_team(comm->comm);
}

typedef enum team_kind { WORLD, LSA, RAIL, CFT, CFT_MULTIMEM } team_kind;

/* weft has no logical endpoints, so a rank is alone in the teams that have to do with those. */
static ncclTeam_t cft_team(ncclComm_t comm, team_kind kind, ncclCftTeamMode_t mode) {
  __auto_type unicast = FALLBACK_FUNCTION(ncclTeamCft);
  __auto_type multicast = FALLBACK_FUNCTION(ncclTeamCftMultimem);
  if (!comm->fallback_comm || !unicast || !multicast) return (ncclTeam_t){1, 0, 1};
  return kind == CFT ? unicast(comm->fallback_comm, mode) : multicast(comm->fallback_comm);
}

static ncclResult_t find_team(ncclComm_t handle, team_kind kind, ncclCftTeamMode_t mode, ncclTeam_t *team) {
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  int rank = weft_comm_rank(comm->comm), ranks = weft_comm_ranks(comm->comm);
  if (kind == WORLD) *team = (ncclTeam_t){ranks, rank, 1};
  else *team = kind == LSA || kind == RAIL ? weft_nccl_lsa_team(comm) : cft_team(comm, kind, mode);
  if (kind == RAIL && team->nRanks) *team = (ncclTeam_t){ranks / team->nRanks, rank / team->nRanks, team->nRanks};
  return ncclSuccess;
}

/* As in NCCL, an error gives a team of no ranks. */
static ncclTeam_t team_of(ncclComm_t comm, team_kind kind, ncclCftTeamMode_t mode) {
  ncclTeam_t team = {0};
  weft_nccl_report(find_team(comm, kind, mode, &team));
  return team;
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm) { return team_of(comm, WORLD, NCCL_CFT_TEAM_FLAT); }
ncclTeam_t ncclTeamLsa(ncclComm_t comm) { return team_of(comm, LSA, NCCL_CFT_TEAM_FLAT); }
ncclTeam_t ncclTeamRail(ncclComm_t comm) { return team_of(comm, RAIL, NCCL_CFT_TEAM_FLAT); }
ncclTeam_t ncclTeamCft(ncclComm_t comm, ncclCftTeamMode_t mode) { return team_of(comm, CFT, mode); }
ncclTeam_t ncclTeamCftMultimem(ncclComm_t comm) { return team_of(comm, CFT_MULTIMEM, NCCL_CFT_TEAM_FLAT); }

static int renumber(ncclTeam_t to, ncclTeam_t from, int rank) {
  return to.nRanks ? to.rank + (rank - from.rank) * from.stride : -1;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank) {
  return renumber(ncclTeamWorld(comm), team, rank);
}
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank) { return renumber(ncclTeamLsa(comm), team, rank); }

static ncclResult_t query_properties(ncclComm_t handle, ncclCommProperties_t *asked) {
  REQUIRE(asked && asked->size >= offsetof(ncclCommProperties_t, rank) && asked->magic == WEFT_NCCL_MAGIC,
          "ncclCommQueryProperties needs a struct that started as NCCL_COMM_PROPERTIES_INITIALIZER");
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  const weft_topology *topology = weft_comm_topology(comm->comm);
  bool puts = topology->domains == 1 && topology->link != WEFT_LINK_HOST && comm->contexts && comm->signals;
  if (comm->fallback_comm && FALLBACK_FUNCTION(ncclCommQueryProperties)) {
    TRY(FALLBACK(ncclCommQueryProperties, comm->fallback_comm, asked));
    if (!(comm->forwarded >> PUTS & 1) && asked->size > offsetof(ncclCommProperties_t, hostRmaSupport))
      asked->hostRmaSupport = puts;
    return ncclSuccess;
  }
  int ranks = weft_comm_ranks(comm->comm);
  ncclCommProperties_t all = {asked->size,
                              asked->magic,
                              asked->version,
                              weft_comm_rank(comm->comm),
                              ranks,
                              comm->device,
                              .nvmlDev = -1,
                              .multimemSupport = topology->multicast,
                              .nLsaTeams = ranks / own_lsa_team(comm->comm).nRanks,
                              .hostRmaSupport = puts,
                              .commHash = comm->comm_id};
  memcpy(asked, &all, MIN(asked->size, sizeof all));
  return ncclSuccess;
}

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties) {
  return weft_nccl_report(query_properties(comm, properties));
}
