"""Block budgets, and hints for the size of a buffer."""

import dataclasses

from weft._native import abi
from weft._native.library import load_library

_HINTED_BLOCK_TOKENS = 4


def scratch_hint(tokens: int, hidden: int, routes: int) -> int:
    return int(load_library()("weft_moe_scratch_hint", tokens, hidden, routes))


@dataclasses.dataclass(frozen=True)
class Config:
    """Only `num_sms` has an effect: it limits a call's blocks. The size of a round follows from that of the buffer."""

    num_sms: int = 32
    num_max_nvl_chunked_send_tokens: int = 0
    num_max_nvl_chunked_recv_tokens: int = 0
    num_max_rdma_chunked_send_tokens: int = 0
    num_max_rdma_chunked_recv_tokens: int = 0

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """For bf16 rows of `hidden_bytes`, and any number of tokens, routes and ranks."""
        return scratch_hint(_HINTED_BLOCK_TOKENS * self.num_sms, hidden_bytes // 2, abi.WEFT_MOE_MAX_ROUTES)

    get_rdma_buffer_size_hint = get_nvl_buffer_size_hint
