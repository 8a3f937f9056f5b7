"""Training steps. Gradients are those of the global batch's mean loss, however its rows are divided."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from rec_dist.core.batch import Batch, Rows
from rec_dist.core.ranks import Ranks
from rec_dist.embeddings.base import Lookup, TableOptimizer
from rec_dist.engine.job import Job
from rec_dist.engine.network import Network


class Learner:
    def __init__(self, job: Job, ranks: Ranks) -> None:
        self._settings = settings = job.recipe.train
        self._job, self._ranks = job, ranks
        # The setting counts in one row's squared gradient, which makes it mean the same at any batch size.
        accumulator = settings.table_accumulator / job.batch_size**2
        self.network = Network(job, ranks, TableOptimizer(settings.table_optimizer, accumulator))
        self.reader = self.network.reader("train", job.batch_size, settings.seed)

        parameters = list(self.network.task.parameters())
        # All dense gradients are views of one buffer, so that one all-reduce serves them.
        sizes = [parameter.numel() for parameter in parameters]
        self._gradients = torch.zeros(sum(sizes), device=ranks.device)
        for parameter, gradient in zip(parameters, self._gradients.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self.optimizer = _dense_optimizer(parameters, job)
        self.scale_learning_rates(1.0)

    def scale_learning_rates(self, factor: float) -> None:
        self.optimizer.param_groups[0]["lr"] = self._settings.learning_rate * factor
        self.network.embeddings.set_learning_rate(self._settings.table_learning_rate * factor)

    def steps(self, start: int, stop: int) -> Iterator[Tensor]:
        """Take steps `start` to `stop`, and yield the loss after each."""
        device = self._ranks.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        for step, looked_up in enumerate(self.network.looked_up(self.reader.batches(start, stop)), start):
            # Dropout masks follow from the step, so a resumed run draws the same ones.
            generator.manual_seed(hash((self._settings.seed, step, self._ranks.rank)) % 2**63)
            yield self.step(*looked_up)

    def step(self, batch: Batch, lookup: Lookup, rows: Rows) -> Tensor:
        task = self.network.task
        if not task.training:
            task.train()
        for part in rows:
            part.requires_grad_()
        with torch.autocast(self._job.device, torch.bfloat16, enabled=self._job.bf16):
            terms = torch.stack([torch.stack(term) for term in task.losses(batch, rows)])
        totals, weights = self._ranks.sum(terms.detach().clone()).unbind(1)
        self._gradients.zero_()
        (terms[:, 0] / weights).sum().backward()

        wait_for_gradients = self._ranks.start_sum(self._gradients)
        gradients = Rows(*(torch.zeros_like(part) if part.grad is None else part.grad for part in rows))
        lookup.update(gradients)
        wait_for_gradients()
        self.optimizer.step()
        return (totals / weights).sum()


def _dense_optimizer(parameters: list[nn.Parameter], job: Job) -> torch.optim.Optimizer:
    settings = job.recipe.train
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, fused=True)
    # Far above torch's 1e-8, which blows rounding errors up into whole steps, so that worker counts drift apart.
    epsilon = settings.epsilon / job.batch_size
    if settings.optimizer == "adam":
        return torch.optim.Adam(parameters, eps=epsilon, fused=True)
    return torch.optim.Adagrad(parameters, eps=epsilon)
