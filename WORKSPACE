workspace(name = "weft")

load("//tools/build:machine.bzl", "weft_machine")
load("//tools/build:python.bzl", "weft_python")

weft_machine(name = "weft_machine")

weft_python(name = "weft_python")

# Bazel would download these even to build one C file. weft needs nothing from them that Bazel 7 lacks.
[
    local_repository(
        name = name,
        path = "tools/build/stand_ins/" + name,
    )
    for name in [
        "bazel_skylib",
        "rules_cc",
        "rules_python",
    ]
]
