/* Where plans are kept. The installer of weft.plan spells the same paths, and a test holds the two together. */
#pragma once

/* The cache root is the first of these whose variable is set, followed by its suffix. */
#define PLAN_CACHE_ROOTS {{"WEFT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/weft"}, {"HOME", "/.cache/weft"}}

/* An installed plan, under that root: by the file format's version, its name, and its number of ranks. */
#define PLAN_INSTALLED "plans/v%d/%s.%s.plan"
