/* The `weft` command. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "tools/cli/commands.h"

static const struct {
  const char *name, *summary;
  int (*run)(int argc, char **argv);
} commands[] = {
    {"run", "start a job's ranks on this machine", run_command},
    {"bench", "check and time collectives", bench_command},
    {"tune", "find the fastest algorithms and grids, and save them", tune_command},
    {"status", "say how live jobs fare, and who holds one up", status_command},
    {"doctor", "check a machine before a job does", doctor_command},
};

int main(int argc, char **argv) {
  const size_t count = sizeof commands / sizeof *commands;
  for (size_t i = 0; argc > 1 && i < count; i++)
    if (!strcmp(argv[1], commands[i].name)) return commands[i].run(argc - 1, argv + 1);

  bool asked = argc > 1 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"));
  FILE *out = asked ? stdout : stderr;
  if (argc > 1 && !asked) fprintf(out, "weft: there is no command \"%s\"\n", argv[1]);
  fprintf(out, "usage: weft COMMAND [--help]\n");
  for (size_t i = 0; i < count; i++) fprintf(out, "  %-8s%s\n", commands[i].name, commands[i].summary);
  return asked ? 0 : USAGE_ERROR;
}
