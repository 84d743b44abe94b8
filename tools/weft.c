/* The `weft` command. */
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tools/cli/commands.h"
#include "tools/cli/shared.h"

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

/* Output to a stream that is closed must fail, and not go to the socket that has got its number. */
static void occupy_closed_streams(void) {
  int fd;
  while ((fd = open("/dev/null", O_RDONLY)) >= 0 && fd <= STDERR_FILENO) {
  }
  if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
  occupy_closed_streams();
  setvbuf(stderr, NULL, _IOLBF, 0); /* or the lines of several ranks would mix, since errx writes in pieces */
  const size_t count = sizeof commands / sizeof *commands;
  for (size_t i = 0; argc > 1 && i < count; i++)
    if (!strcmp(argv[1], commands[i].name)) return status_after_output(commands[i].run(argc - 1, argv + 1));

  bool asked = argc > 1 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"));
  FILE *out = asked ? stdout : stderr;
  if (argc > 1 && !asked) fprintf(out, "weft: there is no command \"%s\"\n", argv[1]);
  fprintf(out, "usage: weft COMMAND [--help]\n");
  for (size_t i = 0; i < count; i++) fprintf(out, "  %-8s%s\n", commands[i].name, commands[i].summary);
  return asked ? status_after_output(0) : USAGE_ERROR;
}
