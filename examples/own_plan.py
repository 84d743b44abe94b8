"""An allreduce of your own, as a plan: every rank sends its input to all as packets, and sums what it gets.

python examples/own_plan.py 4
WEFT_PLANS=everyone weft run -n 4 weft bench allreduce 1K 1K:one_shot
"""

import sys

from weft.plan import Plan, compile


def everyone(ranks: int) -> Plan:
    plan = Plan("everyone", "allreduce", ranks, protocol="packets", sizes=(0, 64 << 10))
    inbox = plan.scratch(ranks, packets=True)
    for rank in plan.ranks:
        block = rank.block()
        for peer in rank.peers:
            block.memory_channel(peer.block()).put(inbox[peer][rank.index], rank.input[0])
        terms = [rank.input[0] if other is rank else inbox[rank][other.index] for other in plan.ranks]
        block.reduce(rank.output[0], terms)
    return plan


if __name__ == "__main__":
    compiled = compile(everyone(int(sys.argv[1])))
    print(compiled)
    print("\ninstalled as", compiled.install())
