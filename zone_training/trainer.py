"""The training loop, and the way out to float ONNX."""

import io
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from edge.preprocess import Preprocessing, network_input
from zone_training.augment import Rng
from zone_training.waves.solver import best_device, cores

Examples = tuple[np.ndarray, np.ndarray]  # network inputs, and a target probability for each score
_SCORING_BATCH, _PREPARED_HITS = 32, 128
_REPLAY_LOTS = 12
_KIND_WEIGHT = 0.4


@dataclass(frozen=True)
class Plan:
    steps: int
    batch: int
    learning_rate: float
    weight_decay: float = 0.0
    half_precision: bool = False  # where the processor has it
    kinds: int = 0  # the last scores, which are a choice of their own
    replay: bool = False  # use each lot again a little later, where making one costs more than learning it


def train(
    network: nn.Module, source: Callable[[Rng], Examples], plan: Plan, rng: Rng, advance: Callable[[], object]
) -> None:
    """A second thread makes the next lot of examples while the network learns from this one."""
    device = best_device()
    network.to(device).train()
    optimizer = torch.optim.AdamW(
        network.parameters(), plan.learning_rate, (0.9, 0.98), weight_decay=plan.weight_decay, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.03 * plan.steps), 1, 1.5 * (1 - step / plan.steps))
    )
    half = plan.half_precision and _has_bfloat16(device)
    with ThreadPoolExecutor(1) as maker:
        batches = _batches(maker, source, plan, rng)
        for _ in range(plan.steps):
            inputs, targets = (torch.from_numpy(part).to(device) for part in next(batches))
            with torch.autocast(device.type, torch.bfloat16, enabled=half):
                logits = network(inputs)
            optimizer.zero_grad()
            _loss(logits.float(), targets, plan.kinds).backward()
            optimizer.step()
            schedule.step()
            advance()
    network.cpu().eval()


@torch.no_grad()
def scores(network: Callable[[torch.Tensor], torch.Tensor], inputs: np.ndarray) -> np.ndarray:
    return torch.cat([network(batch) for batch in torch.from_numpy(inputs).split(_SCORING_BATCH)]).numpy()


def hit_inputs(volts: np.ndarray, settings: Preprocessing) -> np.ndarray:
    return np.concatenate(list(_prepared(volts, settings)))


def hit_scores(
    network: Callable[[torch.Tensor], torch.Tensor], volts: np.ndarray, settings: Preprocessing
) -> np.ndarray:
    return np.concatenate([scores(network, inputs) for inputs in _prepared(volts, settings)])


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


def _prepared(volts: np.ndarray, settings: Preprocessing) -> Iterator[np.ndarray]:
    """A few hits at a time, since preprocessing takes many times a hit's own memory."""
    for part in np.split(volts, range(_PREPARED_HITS, len(volts), _PREPARED_HITS)):
        yield network_input(part, settings)


def _loss(logits: torch.Tensor, targets: torch.Tensor, kinds: int) -> torch.Tensor:
    """A row of targets that is all zero teaches nothing, as for a hit whose kind is not known."""
    sizes = [logits.shape[1] - kinds, kinds]
    parts = zip((1, _KIND_WEIGHT), logits.split(sizes, 1), targets.split(sizes, 1), strict=True)
    return -torch.stack(
        [weight * (part.log_softmax(1) * wanted).sum(1).mean() for weight, part, wanted in parts]
    ).sum()


def _batches(
    maker: ThreadPoolExecutor, source: Callable[[Rng], Examples], plan: Plan, rng: Rng
) -> Iterator[Examples]:
    rng, shuffler = rng.spawn(2)  # the thread runs ahead, which must not disturb the caller's generator
    coming = maker.submit(source, rng)
    lots: deque[Examples] = deque(maxlen=_REPLAY_LOTS if plan.replay else 1)
    while True:
        lots.append(coming.result())
        coming = maker.submit(source, rng)
        for inputs, targets in (lots[-1], lots[0])[: 1 + plan.replay]:
            order = shuffler.permutation(len(inputs))
            for rows in order[: len(order) // plan.batch * plan.batch].reshape(-1, plan.batch):
                yield inputs[rows], targets[rows]


def spare_one_core() -> None:
    """For the thread that makes examples. On a busy machine, threads that wait for each other also crawl."""
    torch.set_num_threads(max(1, min(cores() - 1, 8)))


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported()
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
