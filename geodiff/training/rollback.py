"""Putting a model back as it was."""

from torch import Tensor

from ..model import ScoreModel


def weights_of(model: ScoreModel) -> dict[str, Tensor]:
    """A copy of the `state_dict`, on the CPU, where it takes no memory from training."""
    return {name: value.to("cpu", copy=True) for name, value in model.state_dict().items()}


class Snapshot:
    """A model's weights, calibration, prior, modes and device."""

    def __init__(self, model: ScoreModel) -> None:
        self.model, self.device, self.weights = model, model.device, weights_of(model)
        # Modes, and whatever a part keeps in plain attributes when it is calibrated.
        self.attributes = [(part, dict(vars(part))) for part in (*model.modules(), model.objective)]
        self.average = dict(model.regulariser.average)

    def restore(self) -> None:
        self.model.to(self.device).load_state_dict(self.weights)
        for part, attributes in self.attributes:
            vars(part).clear()
            vars(part).update(attributes)
        self.model.regulariser.average = self.average
