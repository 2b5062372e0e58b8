"""What the networks have in common: a trunk that keeps time, and a head that ends in scores."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from zone_training.augment import Rng

DROPOUT = 0.2


@contextmanager
def seeded(rng: Rng) -> Iterator[None]:
    """PyTorch draws first weights and dropout from a global generator."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(1 << 62)))
        yield


class Network(nn.Module):
    def __init__(self, trunk: nn.Module, head: nn.Sequential) -> None:
        """The trunk gives hits × planes × steps. The head's last layer is dense, and gives the scores."""
        super().__init__()
        self.trunk, self.head = trunk, head

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.trunk(inputs))

    def start_from(self, weights: dict[str, Tensor]) -> None:
        """Take a pre-trained network's weights. Scores that it lacked start out unlikely."""
        *_, last_weight, last_bias = self.state_dict().values()
        last_weight.zero_()
        last_bias.fill_(-4)
        for name, own in self.state_dict().items():
            own[tuple(map(slice, weights[name].shape))] = weights[name]

    def deployable(self) -> nn.Module:
        """Export folds the batch norms and weight norms in."""
        return self.eval()


class Mean(nn.Module):
    """Global average pooling."""

    def forward(self, planes: Tensor) -> Tensor:
        return planes.mean(2)


class Branches(nn.Module):
    """Several layers on one input, with their results side by side."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self.branches], dim=1)


class Residual(nn.Module):
    def __init__(self, path: nn.Module, skip: nn.Module) -> None:
        super().__init__()
        self.path, self.skip = path, skip

    def forward(self, planes: Tensor) -> Tensor:
        return torch.relu(self.path(planes) + self.skip(planes))
