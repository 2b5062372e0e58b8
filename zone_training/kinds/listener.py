"""A reinforcement learner that hears a hit window by window, and either listens on or names its kind.

It learns by Q-learning, from the rewards of the actions that it tries: 1 for the right kind and -1 for a
wrong one, discounted for each window that it waited.
"""

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from zone_training.augment import Rng
from zone_training.kinds.features import window_features
from zone_training.networks.base import seeded
from zone_training.recordings import Recordings

WINDOWS = 8
DISCOUNT = 0.95
_UPDATES, _EPISODES = 800, 64  # episodes in an update
_LAST_EXPLORATION = 0.1
_WIDTH = 64
_JITTER = 0.8  # of a feature's spread, so that a few hits are not learned by heart


class Listener:
    def __init__(self, recordings: Recordings, kinds: int, effort: float, rng: Rng) -> None:
        """`recordings` are numbered by kind."""
        features = window_features(recordings.volts, WINDOWS)
        self._scaler = StandardScaler().fit(features.reshape(-1, features.shape[-1]))
        self._listen = kinds  # the action after those that name a kind
        heard, answers = self._scaled(features), torch.from_numpy(recordings.zone_index)
        updates = max(1, round(_UPDATES * effort))
        with seeded(rng):
            layers = [nn.Linear(_states(heard[:1]).shape[-1], _WIDTH), nn.ReLU()]
            self._values = nn.Sequential(*layers, nn.Linear(_WIDTH, kinds + 1))
            optimizer = torch.optim.AdamW(self._values.parameters(), 3e-3, fused=True)
            episodes = recordings.sample_rows(updates * _EPISODES, rng).reshape(updates, -1)
            for update, rows in enumerate(episodes):
                states = _states(heard[rows] + _JITTER * torch.randn_like(heard[rows]))
                optimizer.zero_grad()
                self._surprise(
                    states, answers[rows], max(_LAST_EXPLORATION, 1 - 2 * update / updates)
                ).backward()
                optimizer.step()

    @torch.no_grad()
    def play(self, volts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The kind that it names for each hit, and how many windows it heard first."""
        states = _states(self._scaled(window_features(volts, WINDOWS)))
        actions = self._allowed(self._values(states)).argmax(2).numpy()
        stop = (actions != self._listen).argmax(axis=1)
        return actions[np.arange(len(stop)), stop], stop + 1

    def _surprise(self, states: Tensor, answers: Tensor, exploration: float) -> Tensor:
        """Plays an episode on each hit, and gives the error of the values of the actions that it took."""
        values = self._values(states)
        best, greedy = self._allowed(values.detach()).max(2)
        whim = torch.rand_like(values)
        whim[..., self._listen] += 0.5  # or it would seldom explore as far as the last windows
        actions = torch.where(torch.rand_like(best) < exploration, self._allowed(whim).argmax(2), greedy)
        named = actions != self._listen
        reached = named.cumsum(1) - named.long() == 0
        reward = torch.where(actions == answers[:, None], 1.0, -1.0)
        wanted = torch.where(named, reward, DISCOUNT * best.roll(-1, 1))
        return (values.gather(2, actions[..., None])[..., 0] - wanted)[reached].square().mean()

    def _allowed(self, values: Tensor) -> Tensor:
        """After the last window it must answer."""
        values = values.clone()
        values[:, -1, self._listen] = -torch.inf
        return values

    def _scaled(self, features: np.ndarray) -> Tensor:
        scaled = self._scaler.transform(features.reshape(-1, features.shape[-1])).clip(-5, 5)
        return torch.from_numpy(scaled.reshape(features.shape)).float()


def _states(heard: Tensor) -> Tensor:
    """What it knows after each window: that window, the mean of those so far, and how many there were."""
    so_far = heard.cumsum(1) / torch.arange(1, WINDOWS + 1)[:, None]
    return torch.cat([heard, so_far, torch.eye(WINDOWS).expand(len(heard), -1, -1)], dim=2)
