"""What every published network has in common: a trunk that keeps time, and a head that ends in scores."""

from typing import cast

import torch
from torch import Tensor, nn

from zone_training.strided import StridedNetwork

DROPOUT = 0.2


class Network(nn.Module):
    def __init__(self, trunk: nn.Module, head: nn.Sequential) -> None:
        """The trunk gives hits × planes × steps. The head's last layer is dense, and gives the scores."""
        super().__init__()
        self.trunk, self.head = trunk, head

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.trunk(inputs))

    def start_from(self, weights: dict[str, Tensor]) -> None:
        StridedNetwork.start_from(cast(StridedNetwork, self), weights)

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
