"""The published recipe: Adam on fixed hits with early stopping, and transfer through frozen layers."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from edge.conversion import Window
from zone_training import trainer
from zone_training.augment import Rng
from zone_training.networks.base import DROPOUT, Network, seeded
from zone_training.networks.design import Design
from zone_training.recordings import Recordings
from zone_training.trainer import Examples
from zone_training.waves.solver import best_device

EPOCHS, PATIENCE = 200, 20
_BATCH = 32
_MOST_STEPS = 1200  # so that thousands of hits take fewer epochs, not more time
_RATE, _UNFROZEN_RATE = 3e-3, 3e-4
_L2 = 1e-4
_LEAST_GAIN = 0.005  # of validation loss; a loss near zero would otherwise creep down for ever
_VALIDATION_EVERY = 9  # hits
_FUSION_WIDTH, _DENSE_WIDTH = 64, 32


@dataclass(frozen=True, eq=False)
class Trained:
    network: Network
    losses: np.ndarray  # epochs × 2: in training and in validation


def examples_of(recordings: Recordings, design: Design, window: Window) -> Examples:
    zone_index = recordings.zone_index
    return design.inputs(recordings.volts, window), np.eye(zone_index.max() + 1, dtype=np.float32)[zone_index]


def from_scratch(design: Design, window: Window, recordings: Recordings, effort: float, rng: Rng) -> Trained:
    examples = examples_of(recordings, design, window)
    network, validation = (
        design.in_parts(window, examples[1].shape[1], rng),
        _validation_rows(examples[1], rng),
    )
    return Trained(network, _until_no_better(network, examples, validation, _RATE, effort, rng))


def transferred(pretrained: Network, examples: Examples, unfreeze: bool, effort: float, rng: Rng) -> Trained:
    """A new head learns from the frozen layers' features. Then, with `unfreeze`, all layers do, gently."""
    (inputs, targets), validation = examples, _validation_rows(examples[1], rng)
    bottleneck = _Bottleneck(copy.deepcopy(pretrained)).eval()
    features = trainer.scores(bottleneck, inputs)
    with seeded(rng):
        head = _new_head(features[~validation], targets.shape[1])
    losses = _until_no_better(head, (features, targets), validation, _RATE, effort, rng)
    network = Network(bottleneck, head).eval()
    if unfreeze:
        more = _until_no_better(network, examples, validation, _UNFROZEN_RATE, effort, rng)
        losses = np.concatenate([losses, more])
    return Trained(network, losses)


class _Bottleneck(nn.Module):
    """The trunk's planes, pooled over time, beside what the pre-trained network gave its own last layer."""

    def __init__(self, pretrained: Network) -> None:
        super().__init__()
        self.trunk, self.readout = pretrained.trunk, pretrained.head[:-1]

    def forward(self, inputs: Tensor) -> Tensor:
        planes = self.trunk(inputs)
        return torch.cat([planes.mean(2), self.readout(planes)], dim=1)

    def train(self, mode: bool = True) -> "_Bottleneck":
        """Even when unfrozen it keeps the batch statistics of the simulations, which the head relies on."""
        return super().train(False)


class _Standardized(nn.Module):
    mean: Tensor
    gain: Tensor

    def __init__(self, features: np.ndarray) -> None:
        super().__init__()
        spread = features.std(axis=0)
        self.register_buffer("mean", torch.from_numpy(features.mean(axis=0)))
        # A feature that hardly varies is not lifted in full: int8 would round away what little it says.
        self.register_buffer("gain", torch.from_numpy(1 / (spread + spread.mean() + np.float32(1e-6))))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.gain


def _new_head(features: np.ndarray, scores: int) -> nn.Sequential:
    fusion = [_Standardized(features), nn.Linear(features.shape[1], _FUSION_WIDTH), nn.ReLU()]
    dense = [nn.Dropout(DROPOUT), nn.Linear(_FUSION_WIDTH, _DENSE_WIDTH), nn.ReLU()]
    return nn.Sequential(*fusion, *dense, nn.Linear(_DENSE_WIDTH, scores))


def _validation_rows(targets: np.ndarray, rng: Rng) -> np.ndarray:
    """Some hits of each class, but never its only one."""
    chosen, classes = np.zeros(len(targets), bool), targets.argmax(axis=1)
    for each in np.unique(classes):
        chosen[rng.permutation(np.flatnonzero(classes == each))[1::_VALIDATION_EVERY]] = True
    return chosen


def _until_no_better(
    network: nn.Module, examples: Examples, validation: np.ndarray, rate: float, effort: float, rng: Rng
) -> np.ndarray:
    """Leaves the network with the weights of its best epoch. Gives every epoch's two losses."""
    device = best_device()
    inputs, targets = (torch.from_numpy(part).to(device) for part in examples)
    taught = np.flatnonzero(~validation)
    checked = torch.from_numpy(np.flatnonzero(validation) if validation.any() else taught)
    batches = math.ceil(len(taught) / _BATCH)
    optimizer = torch.optim.Adam(network.to(device).parameters(), rate, weight_decay=_L2, fused=True)

    def loss_of(rows: Tensor) -> Tensor:
        return nn.functional.cross_entropy(network(inputs[rows]), targets[rows], reduction="sum")

    @torch.no_grad()
    def validation_loss() -> float:
        network.eval()
        return sum(float(loss_of(rows)) for rows in checked.split(8 * _BATCH)) / len(checked)

    losses: list[tuple[float, float]] = []
    best_loss, best_epoch, best_weights = validation_loss(), 0, copy.deepcopy(network.state_dict())
    with seeded(rng):
        for epoch in range(1, math.ceil(effort * min(EPOCHS, _MOST_STEPS / batches)) + 1):
            network.train()
            total = 0.0
            for rows in torch.from_numpy(rng.permutation(taught)).tensor_split(batches):
                optimizer.zero_grad()
                loss = loss_of(rows)
                (loss / len(rows)).backward()
                optimizer.step()
                total += loss.item()
            losses.append((total / len(taught), validation_loss()))
            if losses[-1][1] < best_loss - _LEAST_GAIN:
                best_loss, best_epoch, best_weights = (
                    losses[-1][1],
                    epoch,
                    copy.deepcopy(network.state_dict()),
                )
            elif epoch - best_epoch >= PATIENCE:
                break
    network.load_state_dict(best_weights)
    network.cpu().eval()
    return np.array(losses)
