/* x86 hides weak ordering, so the orderings and scopes are pinned in what the GPU compilers emit. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The body of one probe, for the caller to free. */
static char *body_of(const char *path, const char *start, const char *end) {
  FILE *file = fopen(path, "r");
  char *text = NULL;
  cr_assert(file, "cannot open %s", path);
  size_t capacity = 0;
  cr_assert(getdelim(&text, &capacity, '\0', file) > 0);
  fclose(file);
  char *from = strstr(text, start), *to = from ? strstr(from, end) : NULL;
  cr_assert(to, "%s has no %s", path, start);
  char *body = strndup(from, to - from);
  free(text);
  if (!body) abort();
  return body;
}

typedef struct pin {
  const char *probe;
  const char *in_order[5]; /* each must come after the one before */
  const char *once, *never;
} pin;

#ifdef PTX
#define BOUNDS ".entry probe_%s(", "\n}"
static const pin pins[] = {
    {"signal", {"bar.sync", "red.release.sys.global.add.u64"}, "red.", "fence"},
    {"signal_by_store", {"bar.sync", "st.release.sys.global.u64"}, "st.release", "red."},
    {"signal_relaxed", {"red.relaxed.sys.global.add.u64"}, "red.", "release"},
    {"wait", {"ld.acquire.sys.global.u64", "bar.red.and"}, NULL, "trap"},
    {"packet_write", {"st.relaxed.sys.global.v2.u64"}, "st.", "fence"},
    {"packet_read", {"ld.relaxed.sys.global.v2.u64"}, NULL, "fence"},
    {"barrier",
     {"bar.sync", "fence.acq_rel.sys", "st.relaxed.sys", "ld.acquire.sys", "bar.red.and"},
     "fence",
     ".local"},
    {"sum", {"cvt.f32.f16", "add.rn.f32", "cvt.rn.f16x2.f32"}, NULL, ".ftz"},
};
#else
#define BOUNDS "\nprobe_%s:", ".Lfunc_end"
static const pin pins[] = {
    {"signal", {"s_barrier", "buffer_wbl2 sc0 sc1", "_atomic_add_x2"}, "_atomic_add_x2", NULL},
    {"signal_by_store", {"s_barrier", "buffer_wbl2 sc0 sc1", "_store_dwordx2"}, NULL, "_atomic_add"},
    {"signal_relaxed", {"_atomic_add_x2"}, "_atomic_add_x2", "buffer_wbl2"},
    {"wait", {"sc0 sc1", "buffer_inv sc0 sc1", "s_barrier"}, NULL, "s_trap"},
    {"packet_write", {"_store_dwordx2", "sc0 sc1", "_store_dwordx2", "sc0 sc1"}, NULL, "buffer_wbl2"},
    {"packet_read", {"_load_dwordx2", "sc0 sc1"}, NULL, "buffer_inv"},
    {"barrier", {"s_barrier", "buffer_wbl2 sc0 sc1"}, NULL, NULL},
    {"sum", {"v_cvt_f32_f16", "v_add_f32", "v_cvt_f16_f32"}, NULL, "v_pk_add_f16"},
};
#endif

static void check_pin(const pin *p, const char *start_format, const char *end) {
  char start[64];
  snprintf(start, sizeof start, start_format, p->probe);
  char *body = body_of(ASSEMBLY, start, end);
  const char *at = body, *first = p->once ? strstr(body, p->once) : NULL;
  for (int i = 0; i < 5 && p->in_order[i] && at; i++) {
    at = strstr(at + 1, p->in_order[i]);
    cr_expect(at, "%s lacks %s in its place", p->probe, p->in_order[i]);
  }
  if (p->once) cr_expect(first && !strstr(first + 1, p->once), "%s should have one %s", p->probe, p->once);
  if (p->never) cr_expect(!strstr(body, p->never), "%s should have no %s", p->probe, p->never);
  free(body);
}

Test(assembly, has_the_orderings_and_scopes_of_the_memory_model) {
  for (size_t i = 0; i < sizeof pins / sizeof *pins; i++) check_pin(&pins[i], BOUNDS);
}
