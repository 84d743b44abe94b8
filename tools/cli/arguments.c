#include "tools/cli/arguments.h"

#include <ctype.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/measure.h>
#include <weft/tune.h>

#include "tools/cli/commands.h"
#include "tools/cli/shared.h"

int number_argument(const char *flag, const char *text, int least, int most) {
  char *end;
  long number = strtol(text, &end, 10);
  if (end == text || *end || number < least || number > most)
    errx(USAGE_ERROR, "%s takes a whole number from %d to %d, not \"%s\"", flag, least, most, text);
  return (int)number;
}

size_t size_argument(const char *text) {
  size_t bytes;
  if (weft_size_read(text, &bytes) != WEFT_OK) errx(USAGE_ERROR, "%s", weft_last_error());
  return bytes;
}

const char *collective_name(int index) { return weft_collective_name(index); }
const char *type_name(int index) { return weft_type_name(index); }
const char *op_name(int index) { return weft_op_name(index); }

static bool same_name(const char *a, const char *b) {
  for (;; a++, b++) {
    a += strspn(a, "-_");
    b += strspn(b, "-_");
    if (tolower((unsigned char)*a) != tolower((unsigned char)*b)) return false;
    if (!*a) return true;
  }
}

static const char *own_name(const char *text) {
  const char *const others[][2] = {{"half", "f16"},
                                   {"float", "f32"},
                                   {"double", "f64"},
                                   {"bfloat16", "bf16"},
                                   {"f8e4m3", "e4m3"},
                                   {"f8e5m2", "e5m2"},
                                   {"int8", "i8"},
                                   {"uint8", "u8"},
                                   {"int32", "i32"},
                                   {"uint32", "u32"},
                                   {"int64", "i64"},
                                   {"uint64", "u64"},
                                   {"prod", "product"},
                                   {"avg", weft_op_name(WEFT_AVERAGE)},
                                   {"mulsum", weft_op_name(WEFT_PREMULTIPLIED_SUM)}};
  for (size_t i = 0; i < sizeof others / sizeof *others; i++)
    if (same_name(text, others[i][0])) return others[i][1];
  return text;
}

int find_name(const char *text, name_fn *name) {
  for (int i = 0; name(i); i++)
    if (same_name(own_name(text), name(i))) return i;
  return -1;
}

int name_argument(const char *kind, const char *text, name_fn *name) {
  int found = find_name(text, name);
  if (found >= 0) return found;
  char names[256] = "";
  for (int i = 0; name(i); i++) snprintf(names + strlen(names), sizeof names - strlen(names), " %s", name(i));
  errx(USAGE_ERROR, "there is no %s \"%s\"; choose from:%s", kind, text, names);
}

uint32_t names_argument(const char *kind, char *text, name_fn *name) {
  uint32_t set = 0;
  for (const char *word; (word = strsep(&text, ","));) {
    if (!same_name(word, "all")) set |= 1U << name_argument(kind, word, name);
    else
      for (int i = 0; name(i); i++) set |= 1U << i;
  }
  return set;
}

bool sweep_argument(sweep *s, int flag, const char *text) {
  switch (flag) {
    case 'b': return s->least = text, true;
    case 'e': return s->most = text, true;
    case 'f': return s->factor = text, true;
    case 'i': return s->step = text, true;
    default: return false;
  }
}

void sweep_bounds(const sweep *s, size_t *least, size_t *most) {
  *least = s->least ? size_argument(s->least) : WEFT_TUNE_LEAST_BYTES;
  *most = s->most ? size_argument(s->most) : MAX(*least, WEFT_TUNE_MOST_BYTES);
  if (!s->least) *least = MIN(*least, *most);
  if (*least > *most) errx(USAGE_ERROR, "-b %s is more than -e %s", s->least, s->most);
}

int sweep_sizes(const sweep *s, bool listed, size_t sizes[MOST_SIZES]) {
  if (listed && (s->least || s->most || s->factor || s->step))
    errx(USAGE_ERROR, "give either a list of sizes or -b, -e, -f and -i, not both");
  if (listed) return 0;
  size_t least, most;
  sweep_bounds(s, &least, &most);
  size_t factor = s->factor ? number_argument("-f", s->factor, 2, 128) : 2, step = s->step ? size_argument(s->step) : 0;
  if (s->step && (s->factor || !step)) errx(USAGE_ERROR, "give either -f, or -i with a size above 0");
  int count = 0;
  for (size_t bytes = least; bytes <= most; bytes = step ? bytes + step : MAX(bytes * factor, 1)) {
    if (count == MOST_SIZES) errx(USAGE_ERROR, "that makes more than %d sizes; give -i a larger step", MOST_SIZES);
    sizes[count++] = bytes;
  }
  return count;
}

void exit_with_usage(const char *usage, bool asked) {
  fputs(usage, asked ? stdout : stderr);
  exit(asked ? status_after_output(0) : USAGE_ERROR);
}
