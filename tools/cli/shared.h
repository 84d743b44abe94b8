/* What commands share besides their arguments. */
#pragma once

#include <stddef.h>

/* Zeroed, and never NULL: it ends the command if memory is short. */
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));

/* `status`, or 1 with a message if some of standard output could not be written. */
int status_after_output(int status);

/* Prints a further member of a JSON object. */
void print_json_text(const char *key, const char *text);
