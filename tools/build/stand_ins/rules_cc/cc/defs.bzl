"""The names of rules_cc that weft and Bazel's own files load, all of which Bazel 7 has built in."""

load(":builtins.bzl", "BUILT_IN")

CcInfo = BUILT_IN.CcInfo
cc_binary = native.cc_binary
cc_common = BUILT_IN.cc_common
cc_library = native.cc_library
cc_test = native.cc_test
cc_toolchain = native.cc_toolchain
cc_toolchain_suite = native.cc_toolchain_suite
