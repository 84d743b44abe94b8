"""Takes the place of SGLang's compiled kernels, which are released only for GPUs.

SGLang imports them by name, and on a CPU without AMX then computes with PyTorch instead. So none of these is called.
"""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*arguments, **keywords):
        raise NotImplementedError(f"sgl_kernel.{name} has no build for the CPU")

    return missing
