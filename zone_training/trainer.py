"""The training loop, and the way out to float ONNX."""

import io
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from zone_training.augment import Rng
from zone_training.waves.solver import best_device

Examples = tuple[np.ndarray, np.ndarray]  # network inputs, and a target probability for each score
_SCORING_BATCH = 32


@dataclass(frozen=True)
class Plan:
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float = 0.0
    half_precision: bool = False  # where the processor has it


def train(
    network: nn.Module, source: Callable[[Rng], Examples], plan: Plan, rng: Rng, advance: Callable[[], object]
) -> None:
    """Every example is new. A second thread makes the next lot while the network learns from this one."""
    device = best_device()
    network.to(device).train()
    optimizer = torch.optim.AdamW(
        network.parameters(), plan.learning_rate, (0.9, 0.98), weight_decay=plan.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.03 * plan.steps), 1, 1.5 * (1 - step / plan.steps))
    )
    half = plan.half_precision and _has_bfloat16(device)
    with _one_core_spared(), ThreadPoolExecutor(1) as maker:
        batches = _batches(maker, source, plan.batch, rng)
        for _ in range(plan.steps):
            inputs, targets = (torch.from_numpy(part).to(device) for part in next(batches))
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                logits = network(inputs)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits.float(), targets).backward()
            optimizer.step()
            schedule.step()
            advance()
    network.cpu().eval()


@torch.no_grad()
def scores(network: Callable[[torch.Tensor], torch.Tensor], inputs: np.ndarray) -> np.ndarray:
    return torch.cat([network(batch) for batch in torch.from_numpy(inputs).split(_SCORING_BATCH)]).numpy()


def to_onnx(network: nn.Module, example: np.ndarray) -> bytes:
    output = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter is deprecated, but needs no further package
        torch.onnx.export(
            network.eval(),
            (torch.from_numpy(example[:2]),),
            output,  # type: ignore[arg-type]
            input_names=["hits"],
            output_names=["scores"],
            dynamic_axes={"hits": {0: "count"}, "scores": {0: "count"}},
            opset_version=17,
            dynamo=False,
        )
    return output.getvalue()


def _batches(
    maker: ThreadPoolExecutor, source: Callable[[Rng], Examples], size: int, rng: Rng
) -> Iterator[Examples]:
    def make() -> list[Examples]:
        inputs, targets = source(rng)
        rows = rng.permutation(len(inputs))[: len(inputs) // size * size].reshape(-1, size)
        return [(inputs[batch], targets[batch]) for batch in rows]

    rng = rng.spawn(1)[0]  # the thread runs ahead, which must not disturb the caller's generator
    coming = maker.submit(make)
    while True:
        ready, coming = coming.result(), maker.submit(make)
        yield from ready


@contextmanager
def _one_core_spared() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(threads - 1, 8)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported()
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
