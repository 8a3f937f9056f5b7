"""Users/s for the exact top 50 of 370,000 items, with 4 interests of width 64, in fp32, beside plain_ranking.py."""

from functools import partial

from reporting import with_target
from rig import middle


def rows(rig):
    return [("ranking", partial(measure, rig))]


def measure(rig):
    rig.ours.close()  # a new process keeps its heap, which rec-dist stops doing when a call ends
    rate = partial(rig.ours, "plain_ranking.rate", items=rig.size(370_000, 3000), device=rig.options.device)
    plain = {f"{users} users at a time": partial(rate, users_at_a_time=users) for users in (4, 64, 256)}
    return rig.alternately({"rec-dist": rate} | plain)


def table(results):
    rates = {name: middle(runs) for name, runs in results["ranking"].items()}
    ours, way = rates.pop("rec-dist"), max(rates, key=rates.get)
    line = {"task": "full ranking", "rec-dist": f"{ours:,.0f}", "plain torch at its best": f"{rates[way]:,.0f}, {way}"}
    yield line | with_target(ours / rates[way], 3)
