"""The strided network, for sources anywhere. Place shows in when echoes arrive, so its head keeps time."""

import copy

import torch
from torch import Tensor, nn

from edge.bands import ENVELOPE_BANK
from edge.conversion import Window
from zone_training.augment import Rng

_WIDTHS = (80, 80, 64)
_HIDDEN = (160,)
_HEAD_STEPS = 8


class StridedNetwork(nn.Module):
    def __init__(self, window: Window, scores: int, rng: Rng) -> None:
        super().__init__()
        planes, steps = 2 * ENVELOPE_BANK.bands * len(window.channels), ENVELOPE_BANK.steps(window)
        widths = list(_WIDTHS)
        while steps > _HEAD_STEPS << len(widths):
            widths.append(widths[-1])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(int(rng.integers(1 << 62)))
            trunk: list[nn.Module] = []
            for width in widths:
                # Two-dimensional and channels-last is the layout that PyTorch trains quickest on a CPU.
                trunk += [
                    nn.Conv2d(planes, width, (1, 5), (1, 2), (0, 2), bias=False),
                    nn.BatchNorm2d(width),
                    nn.ReLU(),
                ]
                planes, steps = width, (steps + 1) // 2
            head: list[nn.Module] = [nn.Flatten()]
            features = planes * steps
            for width in _HIDDEN:
                head += [nn.Linear(features, width, bias=False), nn.BatchNorm1d(width), nn.ReLU()]
                features = width
            self.trunk = nn.Sequential(*trunk).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
            self.head = nn.Sequential(*head, nn.Linear(features, scores))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.trunk(inputs[:, :, None].contiguous(memory_format=torch.channels_last)))

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Take a pre-trained network's weights. Scores that it lacked start out unlikely."""
        last = self.head[-1]
        nn.init.zeros_(last.weight)  # type: ignore[arg-type]
        nn.init.constant_(last.bias, -4)  # type: ignore[arg-type]
        for name, own in self.state_dict().items():
            own[tuple(map(slice, weights[name].shape))] = weights[name]

    def deployable(self) -> nn.Module:
        """The same function in plain one-dimensional layers, with the batch norms folded in."""
        layers: list[nn.Module] = []
        for layer in copy.deepcopy([*self.eval().trunk, *self.head]):
            if isinstance(layer, nn.BatchNorm2d):
                fused = nn.utils.fuse_conv_bn_eval(layers.pop(), layer)  # type: ignore[type-var]
                plain = nn.Conv1d(fused.in_channels, fused.out_channels, 5, 2, 2)  # type: ignore[arg-type]
                plain.load_state_dict({"weight": fused.state_dict()["weight"][:, :, 0], "bias": fused.bias})
                layers.append(plain)
            elif isinstance(layer, nn.BatchNorm1d):
                layers.append(nn.utils.fuse_linear_bn_eval(layers.pop(), layer))  # type: ignore[type-var]
            else:
                layers.append(layer)
        return nn.Sequential(*layers)
