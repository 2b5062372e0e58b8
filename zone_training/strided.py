"""The strided network, for sources anywhere. Place shows in when echoes arrive, so its head keeps time."""

import copy
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from edge.bands import ENVELOPE_BANK
from edge.conversion import Window
from zone_training.augment import Rng
from zone_training.networks.base import Network, seeded

_WIDTH, _LAST_WIDTH = 64, 80
_HIDDEN = (160, 160)
_HEAD_STEPS = 4
_FEWEST_HALVINGS = 3


class StridedNetwork(Network):
    """It takes the "envelopes" normalization."""

    def __init__(self, window: Window, scores: int, rng: Rng) -> None:
        planes, steps = 2 * ENVELOPE_BANK.bands * len(window.channels), ENVELOPE_BANK.steps(window)
        halvings = max(_FEWEST_HALVINGS, (steps // (_HEAD_STEPS + 2)).bit_length())
        with seeded(rng):
            trunk: list[nn.Module] = []
            for number in range(halvings):
                width = _LAST_WIDTH if number == halvings - 1 else _WIDTH
                trunk += [*_convolution(planes, width, 5, 2), nn.ReLU()]
                if number in (halvings - 3, halvings - 2):
                    trunk.append(_Residual(_convolution(width, width, 3, 1)))
                planes, steps = width, (steps + 1) // 2
            head: list[nn.Module] = [nn.Flatten()]
            features = planes * steps
            for width in _HIDDEN:
                head += [nn.Linear(features, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()]
                features = width
            super().__init__(nn.Sequential(*trunk), nn.Sequential(*head, nn.Linear(features, scores)))
        self.trunk.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        # Two-dimensional and channels-last is the layout that PyTorch trains quickest on a CPU.
        return self.head(self.trunk(inputs[:, :, None].contiguous(memory_format=torch.channels_last)))

    def deployable(self) -> nn.Module:
        """The same function in plain one-dimensional layers, with the batch norms folded in."""
        self.eval()
        return nn.Sequential(*_folded(copy.deepcopy([*self.trunk.children(), *self.head])))


class _Residual(nn.Module):
    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs + self.branch(inputs)).relu()


def _convolution(planes: int, width: int, taps: int, stride: int) -> list[nn.Module]:
    return [
        nn.Conv2d(planes, width, (1, taps), (1, stride), (0, taps // 2), bias=False),
        nn.BatchNorm2d(width),
    ]


def _folded(layers: Iterable[nn.Module]) -> list[nn.Module]:
    folded: list = []
    for layer in layers:
        if isinstance(layer, nn.BatchNorm2d):
            fused = nn.utils.fuse_conv_bn_eval(folded.pop(), layer)
            width, planes, _, taps = fused.weight.shape
            folded.append(nn.Conv1d(planes, width, taps, fused.stride[1], taps // 2))
            folded[-1].load_state_dict({"weight": fused.weight[:, :, 0], "bias": fused.bias})
        elif isinstance(layer, nn.BatchNorm1d):
            folded.append(nn.utils.fuse_linear_bn_eval(folded.pop(), layer))
        else:
            folded.append(_Residual(_folded(layer.branch)) if isinstance(layer, _Residual) else layer)
    return folded
