"""Collective algorithms, written in Python and proved right before they run. See docs/plans.md.

This package needs only the standard library, and no GPU.
"""

from weft._paths import cache_root

from .compiler import CompiledPlan, compile
from .language import Block, Buffer, MemoryChannel, Plan, PortChannel, Rank, Semaphore, SwitchChannel
from .program import Chunk, PlanError

__all__ = [
    "Block",
    "Buffer",
    "Chunk",
    "CompiledPlan",
    "MemoryChannel",
    "Plan",
    "PlanError",
    "PortChannel",
    "Rank",
    "Semaphore",
    "SwitchChannel",
    "cache_root",
    "compile",
]
