"""Training steps. Gradients are those of the global batch's mean loss, however its rows are divided."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rec_dist.core.batch import Rows
from rec_dist.core.ranks import Ranks
from rec_dist.core.stages import begin
from rec_dist.embeddings.base import Lookup
from rec_dist.embeddings.rules import TableOptimizer
from rec_dist.engine.freezing import Freezer
from rec_dist.engine.job import Job
from rec_dist.engine.network import Network
from rec_dist.engine.optimizers import DenseOptimizer
from rec_dist.layers.norm import statistics_over
from rec_dist.tasks.base import NamesIds


class Learner:
    def __init__(self, job: Job, ranks: Ranks) -> None:
        self._settings = settings = job.recipe.train
        self._job, self._ranks = job, ranks
        # These settings count in one row's gradient, which makes them mean the same at any batch size.
        accumulator, epsilon = settings.table_accumulator / job.batch_size**2, settings.epsilon / job.batch_size
        self.network = Network(job, ranks, TableOptimizer(settings.table_optimizer, accumulator, epsilon))
        self.reader = self.network.task.samples("train", job.batch_size, settings.seed)

        parameters = list(self.network.parameters().values())
        # All dense gradients are views of one buffer, so that one all-reduce serves them.
        sizes = [parameter.numel() for parameter in parameters]
        self._gradients = torch.zeros(sum(sizes), device=ranks.device)
        for parameter, gradient in zip(parameters, self._gradients.split(sizes), strict=False):
            parameter.grad = gradient.view_as(parameter)
        tables = self.network.embeddings.parameters().values()
        self.optimizers = {
            phase: DenseOptimizer(settings.optimizer, [*own, *tables], epsilon)
            for phase, own in self.network.task.phases().items()
        }
        self.freezer = Freezer(job, self.network.embeddings)
        self.inherited_steps = 0
        self.scale_learning_rates(1.0)

    def scale_learning_rates(self, factor: float) -> None:
        for optimizer in self.optimizers.values():
            optimizer.learning_rate = (self._settings.learning_rate or 0) * factor
        self.network.embeddings.set_learning_rate((self._settings.table_learning_rate or 0) * factor)

    def steps(self, start: int, stop: int) -> Iterator[Tensor]:
        """Take steps `start` to `stop`, and yield the loss after each."""
        device = self._ranks.device
        generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        network, per_epoch = self.network, self.reader.steps_per_epoch
        network.embeddings.steps_taken = self.inherited_steps + start
        while start < stop:
            end = min(stop, start - start % per_epoch + per_epoch) if network.task.refreshes else stop
            for step, looked_up in enumerate(network.looked_up(self.reader.batches(start, end)), start):
                # Dropout masks follow from the step, so a resumed run draws the same ones.
                generator.manual_seed(hash((self._settings.seed, step, self._ranks.rank)) % 2**63)
                loss = self.step(*looked_up)
                if network.task.refreshes and (step + 1) % per_epoch == 0:
                    network.task.refresh(network.embeddings)
                yield loss
            start = end

    def step(self, batch: NamesIds, lookup: Lookup, rows: Rows) -> Tensor:
        begin("dense")
        task = self.network.task
        if not task.training:
            task.train()
        for part in rows:
            part.requires_grad_()
        with (
            torch.autocast(self._job.device, torch.bfloat16, enabled=self._job.bf16),
            statistics_over(batch.weights > 0, self._sum),
        ):
            terms = torch.stack([torch.stack(term) for term in task.losses(batch, rows)])
        totals, weights = self._sum(terms.detach().clone()).unbind(1)
        weights = torch.where(weights > 0, weights, 1.0)
        self._gradients.zero_()
        (terms[:, 0] / weights).sum().backward()
        gradients = Rows(*(torch.zeros_like(part) if part.grad is None else part.grad for part in rows))
        self.freezer.hold_rows(batch.ids, gradients)
        self._update(lookup, gradients)
        begin("update")
        self.optimizers[task.phase_of(batch)].step()
        return (totals / weights).sum()

    def _sum(self, tensor: Tensor) -> Tensor:
        begin("all-reduce")
        self._ranks.sum(tensor)
        begin("dense")
        return tensor

    def _update(self, lookup: Lookup, gradients: Rows) -> None:
        begin("update")
        settings = self._settings
        if settings.table_optimizer == "dense":
            lookup.update(gradients)
            self._sum(self._gradients)
            begin("update")
            for table in self.network.embeddings.parameters().values():
                if settings.table_l2 and table.grad is not None:
                    table.grad.add_(table, alpha=settings.table_l2)
                    self.freezer.hold_whole(table.grad)
            if settings.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.network.parameters().values(), settings.clip_norm)
        else:
            wait_for_gradients = self._ranks.start_sum(self._gradients)
            lookup.update(gradients)
            begin("all-reduce")
            wait_for_gradients()
