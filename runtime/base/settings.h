/* The names of the settings. */
#pragma once

#include <stdbool.h>

typedef struct weft_unknown_setting {
  bool misspelt; /* a setting has nearly that name */
  char finding[128], remedy[96];
} weft_unknown_setting;

/* Whether the environment has the setting under this very name, as opposed to a binding giving its default. */
bool weft_setting_is_own(const char *name);

/* Whether an entry of the environment looks like a setting, but is none. */
bool weft_setting_is_unknown(const char *entry, weft_unknown_setting *unknown);
