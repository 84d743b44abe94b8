/* Reading the arguments that commands have in common. A wrong one ends the command, with the reason. */
#pragma once

#include <weft/types.h>

int number_argument(const char *flag, const char *text, int least, int most);
size_t size_argument(const char *text);

/* The name of number `index`, or NULL past the last. */
typedef const char *name_fn(int index);

name_fn collective_name, type_name, op_name;

/* Letter case, hyphens and underscores do not matter, and the names that nccl-tests uses work too. Where there
 * is no such name, the first returns -1. */
int find_name(const char *text, name_fn *name);
int name_argument(const char *kind, const char *text, name_fn *name);

/* A bit for each name of a list with commas, or for "all". */
uint32_t names_argument(const char *kind, char *text, name_fn *name);

/* Runs the statement that follows for each bit of such a set. */
#define FOR_EACH_BIT(index, set)                                                    \
  for (int index = 0; index < 32; index++) /* NOLINT(bugprone-macro-parentheses) */ \
    if ((set) >> (index) & 1)

enum { MOST_SIZES = 4096 };

/* The arguments of the flags -b, -e, -f and -i, where they were given. */
typedef struct sweep {
  const char *least, *most, *factor, *step;
} sweep;

#define SWEEP_FLAGS "b:e:f:i:"
#define SWEEP_OPTIONS                                                                     \
  {"minbytes", required_argument, NULL, 'b'}, {"maxbytes", required_argument, NULL, 'e'}, \
      {"stepfactor", required_argument, NULL, 'f'}, {"stepbytes", required_argument, NULL, 'i'}
#define SWEEP_USAGE                                                              \
  "  -b, --minbytes SIZE   the first size, that of a call's larger buffer; 1K\n" \
  "  -e, --maxbytes SIZE   the last; 128M\n"                                     \
  "  -f, --stepfactor N    multiply by this between sizes; 2\n"                  \
  "  -i, --stepbytes SIZE  add this instead\n"

/* Returns false if the flag is not one of those. */
bool sweep_argument(sweep *s, int flag, const char *text);

/* The sizes of -b and -e, or their defaults. */
void sweep_bounds(const sweep *s, size_t *least, size_t *most);

/* Returns how many there are. If sizes have been `listed` apart, the flags are refused and there are none. */
int sweep_sizes(const sweep *s, bool listed, size_t sizes[MOST_SIZES]);

/* Prints the usage, for --help or a wrong flag, and exits. */
_Noreturn void exit_with_usage(const char *usage, bool asked);
