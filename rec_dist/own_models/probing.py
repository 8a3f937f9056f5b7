"""Finding what would make a user's model depend on the number of workers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rec_dist.core.errors import UserError
from rec_dist.layers.norm import BatchNorm
from rec_dist.models.behaviour import Scored
from rec_dist.own_models.kinds import Kind


def check_weights(model: nn.Module, twin: nn.Module) -> None:
    """`twin` was built from the same seed, as another worker's would be."""
    twins = twin.state_dict(keep_vars=True)
    for name, tensor in model.state_dict(keep_vars=True).items():
        if nn.parameter.is_lazy(tensor):
            raise UserError(f"{name} belongs to a lazy module: give the module its input width")
        if isinstance(tensor, nn.Parameter) and tensor.dtype != torch.float32:
            raise UserError(f"{name} is {tensor.dtype}: weights must be float32")
        if not tensor.isfinite().all():
            raise UserError(f"{name} is not finite, as checkpoints must be: register a mask with persistent=False")
        if name not in twins or not torch.equal(tensor, twins[name]):
            raise UserError(f"{name} would start differently on each worker: fill it from torch's own generator")


@torch.no_grad()
def check_rows_independent(model: nn.Module, forward: Callable[..., Any], inputs: tuple[Any, ...], kind: Kind) -> None:
    """A worker has only a part of the batch, so neither a row's output nor a buffer may follow from other rows."""
    rows, _ = kind.rows_and_lengths(*inputs)
    kept, device = rows // 2, getattr(inputs[0], "linear", inputs[0]).device
    norms = [module for module in model.modules() if isinstance(module, BatchNorm) and module.training]
    before = _buffers(model)

    def trial(disturbed: bool) -> tuple[Tensor, dict[str, Tensor]]:
        with _same_draws(device):
            given = kind.disturbed(kept if disturbed else rows, *inputs)  # copies, which the model may write to
        with _same_draws(device), torch.autocast(device.type, enabled=False):
            output = forward(*given)
        after = _buffers(model)
        for name, buffer in model.named_buffers():
            buffer.copy_(before[name])
        return (output.logits if isinstance(output, Scored) else output)[:kept], after

    for norm in norms:
        norm.eval()
    (output, buffers), (other_output, other_buffers) = trial(False), trial(True)
    for norm in norms:
        norm.train()
    advice = "so the result would depend on the number of workers. Only BatchNorm modules may look across rows"
    if not torch.allclose(output, other_output, rtol=1e-3, atol=1e-4, equal_nan=True):
        raise UserError(f"a row's output depends on other rows of the batch, {advice}")
    for name in buffers:
        if not torch.allclose(buffers[name], other_buffers[name], equal_nan=True):
            raise UserError(f"the buffer {name} follows the rows of the batch, {advice}")


def _buffers(model: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.clone() for name, buffer in model.named_buffers()}


def _same_draws(device: torch.device) -> Any:
    return torch.random.fork_rng(devices=[device] if device.type == "cuda" else [])
