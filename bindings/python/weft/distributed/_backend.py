"""The backend as PyTorch 2.16 and later take it: one that an ordinary process group dispatches to."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch._C import _distributed_c10d as c10d
from torch._C._distributed_c10d import Store

from weft.distributed._communicator import Options
from weft.distributed._methods import Methods
from weft.distributed._queues import untraced


@untraced
class Backend(Methods, c10d.Backend):  # type: ignore[misc]
    def __init__(self, store: Store, rank: int, ranks: int, timeout: timedelta, options: Options) -> None:
        c10d.Backend.__init__(self, rank, ranks)
        Methods.__init__(self, store, rank, ranks, timeout, options)

    def getBackendName(self) -> str:
        return "weft"

    def _get_sequence_number_for_group(self) -> int:
        """TORCH_DISTRIBUTED_DEBUG=DETAIL compares it between ranks, as weft does with numbers of its own."""
        return 0

    @property
    def options(self) -> Any:
        return c10d.Backend.Options("weft", self._timeout)

    def split(self, store: Store, ranks: Sequence[int], options: Any) -> "Backend | None":
        if self._rank not in ranks:
            return None
        child = Backend(store, ranks.index(self._rank), len(ranks), options._timeout, self._options)
        if self._bound:
            child.eager_connect_single_device(self._bound)
        return child
