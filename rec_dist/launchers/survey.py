"""Asking a Ray cluster's nodes what they have. The driver's own machine may be quite unlike them."""

from importlib.metadata import version
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rec_dist.core.errors import UserError
from rec_dist.core.hardware import Hardware, Node


def cluster_hardware() -> Hardware:
    def look() -> tuple[str, Hardware]:  # nested, so that it reaches even a node that lacks this module
        from rec_dist.core.hardware import Hardware

        return version("rec-dist"), Hardware.here()

    records = [record for record in ray.nodes() if record["Alive"] and record["Resources"].get("CPU")]
    if not records:
        raise UserError("the cluster has no node with CPUs for workers: start its worker nodes first")
    nodes = tuple(Node(int(record["Resources"]["CPU"]), int(record["Resources"].get("GPU", 0))) for record in records)
    # A process that has looked at the GPUs holds memory on them, so it must not be kept.
    task = ray.remote(num_cpus=0, max_calls=1)(look)
    answers = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(record["NodeID"], soft=False)).remote()
        for record in records
    ]
    machines = [_answer(*question) for question in zip(records, nodes, answers, strict=True)]
    with_gpus = [machine for machine, node in zip(machines, nodes, strict=True) if node.gpus]
    return Hardware.least(with_gpus or machines, gpus=sum(node.gpus for node in nodes), nodes=nodes)


def _answer(record: dict[str, Any], node: Node, answer: Any) -> Hardware:
    name = f"node {record['NodeManagerAddress']}"
    try:
        installed, machine = ray.get(answer)
    except ray.exceptions.RayError as error:
        raise UserError(f"{name} cannot run rec-dist: {getattr(error, 'cause', error)}") from None
    if installed != version("rec-dist"):
        raise UserError(f"{name} has rec-dist {installed}, and this machine {version('rec-dist')}")
    if node.gpus and not machine.gpus:
        raise UserError(f"{name} offers GPUs, but its torch sees none: `rec-dist doctor` there may tell why")
    return machine
