"""The torch.distributed backend "weft". Importing this package registers it."""

from typing import Any

import torch
import torch.distributed as dist

from weft import _paths
from weft.distributed._communicator import Options
from weft.distributed._group import Group

__all__ = ["Options", "register"]


def _create(group: Any, options: object) -> Any:
    """Launchers hand every group the options of NCCL's backend, which say nothing to this one."""
    ours = options if isinstance(options, Options) else Options()
    if torch.__version__ < "2.16.0.dev":
        return Group.create(group, ours)
    from weft.distributed._backend import Backend  # earlier releases cannot derive from their Backend

    return Backend(group.store, group.group_rank, group.group_size, group.timeout, ours)


def register() -> None:
    """PyTorch calls this by its entry point, in the releases that have one."""
    device = "cpu" if _paths.target() == "cpu" else "cuda"
    dist.Backend.register_backend("weft", _create, extended_api=True, devices=[device])


register()
