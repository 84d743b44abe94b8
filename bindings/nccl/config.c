#include "bindings/nccl/config.h"

#include <string.h>
#include <sys/param.h>

#include "bindings/nccl/variables.h"

enum { MOST_BLOCKS = 1024, MOST_SIGNALS = 256 };

/* A field that counts here. A program that is older than `since` has padding in its place, or nothing. */
typedef struct field {
  const char *name;
  size_t offset;
  unsigned since;
  int least, most;
} field;

#define FIELD(name, ...) {#name, offsetof(ncclConfig_t, name), __VA_ARGS__}

static const field fields[] = {
    FIELD(blocking, 21400, 0, 1),
    FIELD(minCTAs, 21700, 1, INT_MAX),
    FIELD(maxCTAs, 21700, 1, INT_MAX),
    FIELD(trafficClass, 22500, INT_MIN, INT_MAX),
    FIELD(numRmaCtx, 22900, 0, MOST_SIGNALS),
    FIELD(numRmaSig, 23100, 0, MOST_SIGNALS),
    FIELD(nvlsHostMode, 23100, 0, INT_MAX),
};

static ncclResult_t read_field(const field *f, ncclConfig_t *config) {
  int *value = (int *)((char *)config + f->offset);
  if (config->version < f->since) *value = NCCL_CONFIG_UNDEF_INT;
  REQUIRE(*value == NCCL_CONFIG_UNDEF_INT || (*value >= f->least && *value <= f->most),
          "the config's %s is %d; give from %d to %d", f->name, *value, f->least, f->most);
  return ncclSuccess;
}

/* As in NCCL, a variable overrides the config, unless its value is out of range. */
static void override(const char *variable, int least, int most, int *value) {
  int64_t given = weft_nccl_number(variable, NCCL_CONFIG_UNDEF_INT);
  if (given >= least && given <= most) *value = (int)given;
}

ncclResult_t weft_nccl_config_read(const ncclConfig_t *given, const ncclConfig_t *inherited, ncclConfig_t *config) {
  *config = given ? weft_nccl_unset_config : *inherited;
  REQUIRE(!given || (given->size >= offsetof(ncclConfig_t, cgaClusterSize) && given->magic == WEFT_NCCL_MAGIC),
          "the config did not start as NCCL_CONFIG_INITIALIZER");
  if (given) memcpy(config, given, MIN(given->size, sizeof *config));
  config->size = sizeof *config;
  config->version = MIN(config->version, (unsigned)NCCL_VERSION_CODE);
  for (const field *f = fields; f < fields + sizeof fields / sizeof *fields; f++) TRY(read_field(f, config));
  REQUIRE(config->maxCTAs == NCCL_CONFIG_UNDEF_INT || config->minCTAs <= config->maxCTAs,
          "the config asks for from %d to %d blocks; give minCTAs <= maxCTAs", config->minCTAs, config->maxCTAs);
  if (config->blocking == NCCL_CONFIG_UNDEF_INT) config->blocking = 1;
  override("NCCL_COMM_BLOCKING", 0, 1, &config->blocking);
  override("NCCL_NUM_RMA_CTX", 0, MOST_SIGNALS, &config->numRmaCtx);
  return ncclSuccess;
}

/* A channel of NCCL's is a block. */
weft_status weft_nccl_config_most_blocks(const ncclConfig_t *config, int32_t *blocks) {
  enum { UNSET = -2 };
  int most = config->maxCTAs > 0 ? config->maxCTAs : INT_MAX;
  int64_t own = -1;
  WEFT_TRY(weft_setting_number("WEFT_MAX_BLOCKS", 0, MOST_BLOCKS, &own));
  if (own > 0 && most == INT_MAX) most = (int)own;
  if (own < 0) {
    override("NCCL_MAX_CTAS", 1, INT_MAX, &most);
    int64_t channels = weft_nccl_number("NCCL_MAX_NCHANNELS", weft_nccl_number("NCCL_MAX_NRINGS", UNSET));
    if (channels != UNSET) most = (int)MIN(most, MAX(channels, 1));
  }
  *blocks = most == INT_MAX ? most : MIN(most, MOST_BLOCKS);
  return WEFT_OK;
}
