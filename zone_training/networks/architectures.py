"""The published networks. Each takes the window, its width and the number of scores.

Those on waveforms start with a strided convolution that leaves about `_STEPS` steps, whatever the length of
the record. That is what lets them train on two cores.
"""

import math
from collections.abc import Callable

import torch
from torch import nn

from edge.conversion import Window
from zone_training.networks.base import DROPOUT, Branches, Mean, Network, Residual
from zone_training.networks.layers import Attention, CausalConvolution, LastStep, Spectrogram

_STEPS = 128
_TCN_BLOCKS, _TCN_STEPS, _TCN_DROPOUT = 9, 64, 0.05
_FRAMES, _BINS = 32, 16


def cnn(window: Window, width: int, scores: int) -> Network:
    return _flattened(_two_blocks(window, width), window, scores)


def fcnn(window: Window, width: int, scores: int) -> Network:
    return Network(_two_blocks(window, width), nn.Sequential(Mean(), nn.Linear(2 * width, scores)))


def encoder(window: Window, width: int, scores: int) -> Network:
    def block(convolution: nn.Conv1d) -> list[nn.Module]:
        planes = convolution.out_channels
        return [
            convolution,
            nn.InstanceNorm1d(planes, affine=True),
            nn.PReLU(planes),
            nn.Dropout1d(DROPOUT / 2),
        ]

    trunk = nn.Sequential(
        *block(_stem(window, width)),
        nn.MaxPool1d(2),
        *block(_same(width, 2 * width, 7)),
        nn.MaxPool1d(2),
        *block(_same(2 * width, 4 * width, 7)),
    )
    dense = [nn.Linear(2 * width, 2 * width), nn.Sigmoid(), nn.LayerNorm(2 * width)]
    return Network(trunk, nn.Sequential(Attention(2 * width), *dense, nn.Linear(2 * width, scores)))


def resnet(window: Window, width: int, scores: int) -> Network:
    def block(planes: int, wider: int) -> Residual:
        path = [*_normed(_same(planes, wider, 7, 2)), nn.ReLU(), *_normed(_same(wider, wider, 5))]
        return Residual(nn.Sequential(*path), nn.Sequential(*_normed(_same(planes, wider, 1, 2))))

    blocks = [block(width, width), block(width, 2 * width), block(2 * width, 2 * width)]
    trunk = nn.Sequential(*_normed(_stem(window, width)), nn.ReLU(), *blocks)
    return Network(trunk, nn.Sequential(Mean(), nn.Linear(2 * width, scores)))


def inception(window: Window, width: int, scores: int) -> Network:
    def module(planes: int) -> nn.Module:
        filters = Branches(*(nn.Sequential(*_normed(_same(width, width, size))) for size in (5, 11, 21)))
        pooled = nn.Sequential(nn.MaxPool1d(3, 1, 1), *_normed(_same(planes, width, 1)))
        return Branches(nn.Sequential(_same(planes, width, 1), filters), pooled)

    planes = 4 * width
    skip = nn.Sequential(*_normed(_same(planes, planes, 1)))
    trunk = nn.Sequential(
        *_normed(_stem(window, 2 * width)),
        nn.ReLU(),
        nn.MaxPool1d(2),
        module(2 * width),
        nn.ReLU(),
        nn.MaxPool1d(2),
        Residual(nn.Sequential(module(planes), nn.ReLU(), module(planes)), skip),
    )
    return Network(trunk, nn.Sequential(Mean(), nn.Linear(planes, scores)))


def mlp(window: Window, width: int, scores: int) -> Network:
    layers: list[nn.Module] = [nn.Flatten()]
    for features in (len(window.channels) * window.samples, width):
        layers += [nn.Linear(features, width), nn.ReLU(), nn.Dropout(DROPOUT)]
    return _flattened(nn.Sequential(*layers, nn.Unflatten(1, (width, 1))), window, scores)


def tcn(window: Window, width: int, scores: int) -> Network:
    def block(planes: int, dilation: int) -> Residual:
        path: list[nn.Module] = []
        for inputs in (planes, width):
            path += [CausalConvolution(inputs, width, 3, dilation), nn.ReLU(), nn.Dropout1d(_TCN_DROPOUT)]
        # As in any TCN, the skip needs its 1 × 1 convolution only where the width changes.
        return Residual(nn.Sequential(*path), _same(planes, width, 1) if planes != width else nn.Identity())

    # The dilations start again where they would reach back past the start of the record.
    dilations = [2 ** (number % int(math.log2(_TCN_STEPS))) for number in range(_TCN_BLOCKS)]
    blocks = [block(width if number else 2 * width, each) for number, each in enumerate(dilations)]
    trunk = nn.Sequential(_stem(window, 2 * width, _TCN_STEPS), *blocks)
    readout = [Branches(LastStep(), Mean()), nn.BatchNorm1d(2 * width)]
    return Network(trunk, nn.Sequential(*readout, nn.Linear(2 * width, scores)))


def scnn(window: Window, width: int, scores: int) -> Network:
    highest_hz = window.highest_hz or window.sample_rate_hz / 2
    size = min(round(_BINS * window.sample_rate_hz / highest_hz), window.samples // 2)
    channels, hop = len(window.channels), max(1, (window.samples - size) // (_FRAMES - 1))
    layers: list[nn.Module] = [Spectrogram(channels, size, hop, _BINS)]
    for planes, wider in ((channels, width), (width, 2 * width)):
        layers += [nn.Conv2d(planes, wider, 3, padding=1), nn.BatchNorm2d(wider), nn.ReLU(), nn.MaxPool2d(2)]
    return _flattened(nn.Sequential(*layers, nn.Flatten(2), nn.Dropout(DROPOUT)), window, scores)


def _two_blocks(window: Window, width: int) -> nn.Module:
    layers: list[nn.Module] = []
    for convolution in (_stem(window, width), _same(width, 2 * width, 7)):
        norm = nn.InstanceNorm1d(convolution.out_channels, affine=True)
        layers += [convolution, norm, nn.ReLU(), nn.Dropout1d(DROPOUT / 2), nn.MaxPool1d(2)]
    return nn.Sequential(*layers)


def _stem(window: Window, width: int, steps: int = _STEPS) -> nn.Conv1d:
    stride = max(1, round(window.samples / steps))
    return _same(len(window.channels), width, 4 * stride + 1, stride)


def _same(planes: int, width: int, size: int, stride: int = 1) -> nn.Conv1d:
    return nn.Conv1d(planes, width, size, stride, size // 2)


def _normed(convolution: nn.Conv1d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm1d(convolution.out_channels)]


def _flattened(trunk: nn.Module, window: Window, scores: int) -> Network:
    features = trunk.eval()(torch.zeros(1, len(window.channels), window.samples)).numel()
    return Network(trunk.train(), nn.Sequential(nn.Flatten(), nn.Linear(features, scores)))


BUILDERS: dict[str, Callable[[Window, int, int], Network]] = {
    builder.__name__: builder for builder in (cnn, fcnn, encoder, resnet, inception, mlp, tcn, scnn)
}
