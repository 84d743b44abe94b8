"""The NCCL drop-in as a shared library, with or without algorithms of your own."""

load("@rules_cc//cc:defs.bzl", "cc_binary")

def weft_drop_in(name, soname = "libnccl.so.2", deps = [], **kwargs):
    """One of `deps`, which must be `alwayslink`, may define weft_nccl_extend of <weft/nccl.h>."""
    exports = Label(":exports.map")
    cc_binary(
        name = name,
        additional_linker_inputs = [exports],
        # Its calls to itself must not reach another copy. It stays loaded, since its threads may outlive a dlclose.
        linkopts = [
            "-Wl,-soname," + soname,
            "-Wl,--version-script=$(location %s)" % exports,
            "-Wl,-Bsymbolic",
            "-Wl,-z,nodelete",
        ],
        linkshared = True,
        deps = deps + [Label(":nccl")],
        **kwargs
    )
