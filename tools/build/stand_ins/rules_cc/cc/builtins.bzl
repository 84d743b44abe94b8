"""A file cannot both define a name and refer to the built-in one."""

BUILT_IN = struct(CcInfo = CcInfo, cc_common = cc_common)
