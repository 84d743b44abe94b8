/* x86 hides weak ordering, so the orderings and scopes are pinned in what the GPU compilers emit. */
#include <criterion/criterion.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 8 };

/* Each is a regular expression. */
typedef struct pin {
  const char *probe;
  const char *in_order[STEPS]; /* each must come after the one before */
  const char *once, *never;
} pin;

#ifdef PTX
#define START ".entry probe_%s("
#define END "\n}"
#define LOCAL "[.]local"
#define PLAIN_STORE "st.global.v2.u64"
#define RELEASE "fence.release.sys" /* as CUDA has it from 12.8 on */
#define ADD "red.relaxed.sys.global.add.u64"
#define UNGUARDED_ADD "[^p][[:space:]]red[.]" /* weft_add_unless leaves a predicated one in every signal */
#define ACQUIRE "ld.acquire.sys.global.u64"
#define REDUCE "multimem.ld_reduce.relaxed.sys.global."
#define RED "multimem.red.relaxed.sys.global."
#define MULTICAST_WORD "multimem.st.relaxed.sys.global.u64"
static const pin pins[] = {
    {"signal", {"bar.sync", RELEASE, ADD}, "red[.]", "atom[.]"},
    {"signal", {RELEASE}, "fence", NULL},
    {"signal_by_store", {"bar.sync", RELEASE, "st.relaxed.sys.global.u64"}, "fence", UNGUARDED_ADD},
    {"signal_relaxed", {ADD}, "red[.]", "fence\\|release"},
    {"atomic_add", {"bar.sync", RELEASE, ADD}, "red[.]", "atom[.]"},
    {"wait", {ACQUIRE, "bar.red.and"}, NULL, "trap"},
    {"put", {"ld.global.L1::no_allocate.v2.u64", PLAIN_STORE}, NULL, "fence"},
    {"put_packets", {"st.relaxed.sys.global.v2.u64"}, NULL, "fence"},
    {"take_packets", {"ld.relaxed.sys.global.v2.u64"}, NULL, "fence"},
    {"packet_write", {"st.relaxed.sys.global.v2.u64"}, "st[.]", "fence"},
    {"packet_read", {"ld.relaxed.sys.global.v2.u64"}, NULL, "fence"},
    {"barrier", {"bar.sync", RELEASE, "st.relaxed.sys", ACQUIRE, "bar.red.and"}, "fence", NULL},
    {"flag_add", {"bar.sync", RELEASE, ADD}, "red[.]", "atom[.]"},
    {"flag_wait", {ACQUIRE, "bar.red.and"}, NULL, "trap"},
    {"warps", {"bar.red.and.pred"}, "bar[.]", "barrier[.]"},
    {"turn", {"bar.sync"}, NULL, "trap"},
    {"sum", {"cvt.f32.f16", "add.rn.f32", "cvt.rn.f16x2.f32"}, NULL, ".ftz"},
    {"sum_e4m3", {"cvt.rn.f16x2.e4m3x2", "add.rn.f32", "cvt.rn.satfinite.e4m3x2.f32"}, NULL, "bra"},
    {"sum_b15", {"add.rn.f32"}, NULL, "bra"},
    {"sum_b15_finite", {"add.rn.f32"}, NULL, "bra"},
    {"reduce_I32_SUM_AUTO", {REDUCE "add.u32 "}},
    {"reduce_I32_MIN_AUTO", {REDUCE "min.s32 "}},
    {"reduce_I32_MAX_AUTO", {REDUCE "max.s32 "}},
    {"add_I32_4", {RED "add.u32 "}},
    {"reduce_U32_SUM_AUTO", {REDUCE "add.u32 "}},
    {"reduce_U32_MIN_AUTO", {REDUCE "min.u32 "}},
    {"reduce_U32_MAX_AUTO", {REDUCE "max.u32 "}},
    {"add_U32_4", {RED "add.u32 "}},
    {"reduce_I64_SUM_AUTO", {REDUCE "add.u64 "}},
    {"reduce_I64_MIN_AUTO", {REDUCE "min.s64 "}},
    {"reduce_I64_MAX_AUTO", {REDUCE "max.s64 "}},
    {"add_I64_8", {RED "add.u64 "}},
    {"reduce_U64_SUM_AUTO", {REDUCE "add.u64 "}},
    {"reduce_U64_MIN_AUTO", {REDUCE "min.u64 "}},
    {"reduce_U64_MAX_AUTO", {REDUCE "max.u64 "}},
    {"add_U64_8", {RED "add.u64 "}},
    {"reduce_F32_SUM_AUTO", {REDUCE "add.v4.f32 "}},
    {"reduce_F32_SUM_NATIVE", {REDUCE "add.v4.f32 "}},
    {"add_F32_4", {RED "add.f32 "}},
    {"add_F32_16", {RED "add.v4.f32 "}},
    {"reduce_F16_SUM_AUTO", {REDUCE "add.acc::f32.v4.f16x2 "}},
    {"reduce_F16_SUM_NATIVE", {REDUCE "add.v4.f16x2 "}},
    {"add_F16_4", {RED "add.f16x2 "}},
    {"add_F16_16", {RED "add.v4.f16x2 "}},
    {"reduce_BF16_SUM_AUTO", {REDUCE "add.acc::f32.v4.bf16x2 "}},
    {"reduce_BF16_SUM_NATIVE", {REDUCE "add.v4.bf16x2 "}},
    {"add_BF16_4", {RED "add.bf16x2 "}},
    {"add_BF16_16", {RED "add.v4.bf16x2 "}},
    {"reduce_F64_SUM_AUTO", {REDUCE "add.f64 "}},
    {"add_F64_8", {RED "add.f64 "}},
    {"multicast_bits", {RED "and.b64", RED "or.b64"}},
    {"tiles",
     {"fence.proxy.async;", "bar.sync", "cp.async.bulk.shared::cluster", "mbarrier.try_wait", "fence.proxy.async;",
      "bar.sync", "cp.async.bulk.global", "cp.async.bulk.wait_group 0"}},
    {"multicast_store", {"multimem.st.relaxed.sys.global.v4.f32"}, "multimem", NULL},
    {"multicast_packet", {MULTICAST_WORD, MULTICAST_WORD}, NULL, "[.]v4"},
    {"switch_put", {"multimem.st.relaxed.sys.global.v4.f32"}, NULL, "fence"},
    {"switch_sync",
     {"fence.proxy.alias", "bar.sync", RELEASE, MULTICAST_WORD, "fence.proxy.alias", ACQUIRE, "bar.red.and",
      "fence.proxy.alias"},
     "multimem",
     NULL},
    {"bulk_put_signal",
     {"fence.proxy.async;", "bar.sync", "cp.async.bulk.shared::cluster.global", "cp.async.bulk.global.shared::cta",
      "cp.async.bulk.wait_group 0", "fence.proxy.async;", RELEASE, ADD},
     NULL,
     NULL},
};
#else
#define START "\nprobe_%s:"
#define END ".Lfunc_end"
#define LOCAL "scratch_"
#define PLAIN_STORE "global_store_dwordx4"
#define RELEASE "buffer_wbl2 sc0 sc1"
#define ADD "_atomic_add_x2[^\n]* sc1"
#define LOAD "_load_dwordx2[^\n]* sc0 sc1"
#define STORE "_store_dwordx2[^\n]* sc0 sc1"
#define ACQUIRE "buffer_inv sc0 sc1"
static const pin pins[] = {
    {"signal", {"s_barrier", RELEASE, ADD}, ADD, NULL},
    {"signal_by_store", {"s_barrier", RELEASE, STORE}, NULL, "_atomic_add"},
    {"signal_relaxed", {ADD}, ADD, "buffer_wbl2"},
    {"atomic_add", {"s_barrier", RELEASE, ADD}, ADD, NULL},
    {"wait", {LOAD, ACQUIRE, "s_barrier"}, NULL, "s_trap"},
    {"put", {"_load_dwordx4", PLAIN_STORE}, NULL, "buffer_wbl2"},
    {"put_packets", {STORE}, NULL, "buffer_wbl2"},
    {"take_packets", {LOAD}, NULL, "buffer_inv"},
    {"packet_write", {STORE, STORE}, NULL, "buffer_wbl2"},
    {"packet_read", {LOAD}, NULL, "buffer_inv"},
    {"barrier", {"s_barrier", RELEASE, STORE, LOAD, ACQUIRE, "s_barrier"}, NULL, NULL},
    {"flag_add", {"s_barrier", RELEASE, ADD}, ADD, NULL},
    {"flag_wait", {LOAD, ACQUIRE, "s_barrier"}, NULL, "s_trap"},
    {"warps", {"ds_add_rtn_u64", "s_sleep"}, NULL, "buffer_wbl2"},
    {"turn", {"s_barrier"}, NULL, "s_trap"},
    {"sum", {"v_cvt_f32_f16", "_add_f32", "v_cvt_f16_f32"}, NULL, "v_pk_add_f16"},
    {"sum_e4m3", {"v_cvt_pk_f32_fp8", "_add_f32", "v_cvt_pk_fp8_f32"}, NULL, "s_cbranch"},
    {"sum_b15", {"v_pk_min_u16"}, NULL, "s_cbranch"},
    {"sum_b15_finite", {"v_pk_min_u16"}, NULL, "s_cbranch"},
};
#endif

/* For the caller to free. */
static char *body_of(const char *probe) {
  char start[64], *text = NULL;
  snprintf(start, sizeof start, START, probe);
  FILE *file = fopen(ASSEMBLY, "r");
  cr_assert(file, "cannot open %s", ASSEMBLY);
  size_t capacity = 0;
  cr_assert(getdelim(&text, &capacity, '\0', file) > 0);
  fclose(file);
  char *from = strstr(text, start), *to = from ? strstr(from, END) : NULL;
  cr_assert(to, "%s has no probe %s", ASSEMBLY, probe);
  char *body = strndup(from, to - from);
  free(text);
  if (!body) abort();
  return body;
}

/* The end of the first match, or NULL. */
static const char *past(const char *text, const char *pattern) {
  regex_t expression;
  regmatch_t match;
  cr_assert_eq(regcomp(&expression, pattern, 0), 0);
  bool found = text && regexec(&expression, text, 1, &match, 0) == 0;
  regfree(&expression);
  return found ? text + match.rm_eo : NULL;
}

Test(assembly, has_the_instructions_orderings_and_scopes_of_the_memory_model) {
  for (const pin *p = pins; p < pins + sizeof pins / sizeof *pins; p++) {
    char *body = body_of(p->probe);
    const char *at = body;
    for (int i = 0; i < STEPS && p->in_order[i] && at; i++) {
      at = past(at, p->in_order[i]);
      cr_expect(at, "%s lacks %s in its place", p->probe, p->in_order[i]);
    }
    if (p->once)
      cr_expect(past(body, p->once) && !past(past(body, p->once), p->once), "%s should have one %s", p->probe, p->once);
    if (p->never) cr_expect(!past(body, p->never), "%s should have no %s", p->probe, p->never);
    cr_expect(!past(body, LOCAL), "%s uses local memory", p->probe);
    free(body);
  }
}

/* The out-of-line half takes a list of operands through memory. */
Test(assembly, a_reduction_writes_local_memory_only_after_its_fast_loop_and_reads_none) {
  for (int packets = 0; packets < 2; packets++) {
    char *body = body_of(packets ? "combine_packets" : "combine");
    const char *loop = past(body, "st.global\\|global_store"), *written = past(body, "st.local\\|scratch_store");
    cr_expect(loop && (!written || written > loop));
    cr_expect(!past(body, "ld.local\\|scratch_load"));
    free(body);
  }
}
