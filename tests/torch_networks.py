"""Small networks of the kinds that users train, for export through PyTorch's own exporter."""

import warnings

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

CLASSES = 3


class Apply(nn.Module):
    """`function(x, *parts)` as a module."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def stem():
    return nn.Sequential(nn.Conv1d(1, 8, 17, stride=4, padding=8), nn.ReLU())


def pooled_head(width):
    return nn.Sequential(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, CLASSES))


def normalized_block(inputs, outputs, activation):
    convolution = nn.Conv1d(inputs, outputs, 9, padding="same")
    norm = nn.InstanceNorm1d(outputs, affine=True)
    return nn.Sequential(convolution, norm, activation, nn.Dropout(0.1), nn.MaxPool1d(4))


def cnn():
    blocks = normalized_block(1, 8, nn.ReLU()), normalized_block(8, 8, nn.ReLU())
    return nn.Sequential(*blocks, Apply(lambda x: x.view(x.size(0), -1)), nn.Linear(512, CLASSES))


def fcnn():
    return nn.Sequential(normalized_block(1, 8, nn.ReLU()), normalized_block(8, 8, nn.ReLU()), pooled_head(8))


def encoder():
    def attend(x):
        values, weights = x.chunk(2, dim=1)
        return (values * weights.softmax(dim=-1)).sum(dim=-1)

    blocks = normalized_block(1, 8, nn.PReLU(8)), normalized_block(8, 16, nn.PReLU())
    return nn.Sequential(
        *blocks, Apply(attend), nn.Linear(8, 16), nn.Sigmoid(), nn.LayerNorm(16), nn.Linear(16, CLASSES)
    )


def resnet():
    body = nn.Sequential(
        nn.Conv1d(8, 8, 8, padding="same"),
        nn.BatchNorm1d(8),
        nn.ReLU(),
        nn.Conv1d(8, 8, 3, padding=1),
        nn.BatchNorm1d(8),
    )
    return nn.Sequential(
        stem(), Apply(lambda x, body: (x + body(x)).relu(), body), nn.AvgPool1d(3, 2, 1), pooled_head(8)
    )


def inception():
    branches = [nn.Conv1d(8, 4, size, padding=size // 2, bias=False) for size in (3, 9, 19)]
    branches.append(nn.Sequential(nn.MaxPool1d(3, 1, 1), nn.Conv1d(8, 4, 1)))
    module = Apply(lambda x, *branches: torch.cat([branch(x) for branch in branches], 1), *branches)
    return nn.Sequential(stem(), module, nn.BatchNorm1d(16), nn.ReLU(), pooled_head(16))


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(1024, 32), nn.ReLU(), nn.Dropout(), nn.Linear(32, CLASSES))


def tcn():
    def block(dilation):
        def causal(x, first, second, skip):
            trimmed = first(x)[..., : -2 * dilation].relu()
            return (second(functional.pad(trimmed, (2 * dilation, 0))).relu() + skip(x)).relu()

        first = weight_norm(nn.Conv1d(8, 8, 3, dilation=dilation, padding=2 * dilation))
        return Apply(causal, first, weight_norm(nn.Conv1d(8, 8, 3, dilation=dilation)), nn.Conv1d(8, 8, 1))

    summary = Apply(lambda x: x[:, :, -1] + x.mean(dim=2))
    return nn.Sequential(stem(), block(1), block(2), block(4), summary, nn.Linear(8, CLASSES), nn.Softmax(1))


def scnn():
    def spectrogram(x, transform):
        parts = transform(x)
        return torch.log(parts[:, :16] ** 2 + parts[:, 16:] ** 2 + 1e-4).unsqueeze(1)

    image = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))
    front = Apply(spectrogram, nn.Conv1d(1, 32, 64, stride=32, bias=False))
    return nn.Sequential(front, image, nn.Flatten(), nn.Linear(4 * 8 * 15, CLASSES))


def grouped():
    envelope = nn.Sequential(nn.Conv1d(1, 8, 33, stride=2, padding=16), Apply(torch.abs), nn.AvgPool1d(8))
    separable = nn.Sequential(
        nn.Conv1d(8, 16, 5, groups=8), nn.ReLU6(), nn.Conv1d(16, 32, 5, 2, groups=2), nn.SiLU()
    )
    return nn.Sequential(
        envelope,
        separable,
        nn.Conv1d(32, 8, 1, groups=2),
        nn.GroupNorm(2, 8),
        nn.Conv1d(8, CLASSES, 1),
        Apply(lambda x: x.amax(2)),
    )


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    attend = Apply(lambda x, layer: layer(x.transpose(1, 2)).mean(1), layer)
    return nn.Sequential(stem(), nn.MaxPool1d(16), attend, nn.Linear(8, CLASSES), nn.LogSoftmax(1))


def lstm():
    last = Apply(lambda x, cell: cell(x.transpose(1, 2))[0][:, -1], nn.LSTM(8, 8, batch_first=True))
    return nn.Sequential(stem(), nn.MaxPool1d(32), last, nn.Linear(8, CLASSES))


def train(network, inputs, labels, steps=60):
    inputs, labels = torch.from_numpy(inputs), torch.from_numpy(labels)
    optimizer = torch.optim.Adam(network.parameters(), 1e-2)
    with warnings.catch_warnings(action="ignore"):
        for _ in range(steps):
            optimizer.zero_grad()
            functional.cross_entropy(network(inputs), labels).backward()
            optimizer.step()
    return network.eval()


def export(network, path, batch=None, opset=17):
    """With a dynamic batch size unless one is given."""
    axes = None if batch else {"x": {0: "hits"}}
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(batch or 2, 1, 1024)
        torch.onnx.export(
            network, (example,), path, input_names=["x"], dynamic_axes=axes, opset_version=opset, dynamo=False
        )
