/* The subcommands of `weft`. Each takes its own name as argv[0], and returns the exit status. */
#pragma once

enum { USAGE_ERROR = 2 };
enum { MOST_RANKS = 4096 }; /* that a command starts */

int run_command(int argc, char **argv);
int bench_command(int argc, char **argv);
int tune_command(int argc, char **argv);
int status_command(int argc, char **argv);
int doctor_command(int argc, char **argv);
