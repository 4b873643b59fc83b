"""The ways to a symmetric score, as plain data."""

from typing import NamedTuple


class Way(NamedTuple):
    """What a way to symmetry does.

    Attributes:
        augments: Training turns each row at random.
        averages: Sampling and the likelihood take the mean over the group.
        by_network: The network is equivariant itself.
        regularises: Training penalises the score's distance from the averaged weights', turned.
    """

    augments: bool = False
    averages: bool = False
    by_network: bool = False
    regularises: bool = False

    @property
    def exact(self) -> bool:
        return self.averages or self.by_network

    @property
    def averages_in_training(self) -> bool:
        return self.averages and not self.augments


WAYS = {
    "frames": Way(averages=True),
    "frames_at_sampling": Way(augments=True, averages=True),
    "network": Way(by_network=True),
    "tied": Way(by_network=True),
    "steerable": Way(by_network=True),
    "augmentation": Way(augments=True),
    "regulariser": Way(augments=True, regularises=True),
}
