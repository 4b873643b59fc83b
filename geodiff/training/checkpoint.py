"""A folder in which a run keeps all that it needs to go on."""

import hashlib
import json
import signal
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .. import fingerprint, storage
from ..model import ScoreModel

FILE_NAME = "checkpoint.safetensors"
_SECONDS_BETWEEN_SAVES, _MOST_TIME_SAVING = 30.0, 0.02


def digest(tensors: Iterable[Tensor | None]) -> str:
    total = hashlib.sha256()
    for tensor in tensors:
        if tensor is not None:
            total.update(repr(tuple(tensor.shape)).encode())
            total.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


class Checkpoint:
    """One file, replaced atomically. It is also a model file, with the best weights so far.

    Args:
        folder: Made if need be.
        every: Seconds between saves. By default 30, or more if saving would take over 2% of the
            time.

    Attributes:
        found: The state of the run that is in the folder, if there is one.
    """

    def __init__(self, folder: storage.PathLike, *, every: float | None = None) -> None:
        if every is not None and not every >= 0:
            raise ValueError(f"every must be a number of seconds, got {every!r}")
        self.path, self.every = Path(folder, FILE_NAME), every
        self.found: dict[str, Any] | None = None
        self.signal_number = 0

    def open(self, model: ScoreModel, trained: str) -> None:
        """Read what is there, if it is of this model. The `trained` weights have that prefix."""
        self._model, self._trained, self.found = model, trained, None
        self._next_save, self._saves = 0.0, 0
        parts = {role: storage.describe(part) for role, part in model.parts().items()}
        self._identity = {
            role: hashlib.sha256(json.dumps(each, default=_plain).encode()).hexdigest()
            for role, each in parts.items()
        }
        # A part of the user's own is described by its name alone, until `resume` probes it.
        self._identity["domain's volume"] = f"{model.domain.log_volume:.3g}"
        self._identity["stage (fit or fit_autoencoder)"] = trained
        if self.path.exists():
            description, self._tensors = storage.read(self.path)
            self.found, self._described = description.get("training"), description["parts"]
            if not isinstance(self.found, dict) or "identity" not in self.found:
                raise ValueError(f"{self.path} is a model, but no checkpoint; use another folder")
            self._require_same()

    def resume(self, data: str) -> None:
        """Given the digest of the data, put any weights that were found in the model."""
        self._identity["data, or its split by seed= and validation=,"] = data
        if self.found is not None:
            self._require_same()
            try:
                with fingerprint.restoring(self._model):
                    self._model.load_state_dict(self._tensors)
                    fingerprint.require_same(self._model, self._described)
            except RuntimeError as error:
                raise self._refusal("its weights' shapes differ from this one's") from error
            except ValueError as error:
                raise self._refusal(str(error)) from error
            del self._tensors

    def _require_same(self) -> None:
        assert self.found is not None
        for name, own in self._identity.items():
            if self.found["identity"].get(name) != own:
                raise self._refusal(f"its {name} differs from this one's")

    def _refusal(self, reason: str) -> ValueError:
        return ValueError(
            f"{self.path} is from another run: {reason}. It is left as it is; give checkpoint= "
            "another folder"
        )

    @property
    def due(self) -> bool:
        return time.perf_counter() >= self._next_save

    def save(self, state: dict[str, Any], best: dict[str, Tensor]) -> None:
        """Only a new run's first save may fail aloud: later, the training is worth more."""
        started, model = time.perf_counter(), self._model
        weights = model.state_dict() | {self._trained + name: v for name, v in best.items()}
        parts = model.parts()
        if fingerprint.own_roles(parts):
            with fingerprint.restoring(model, always=True):  # probe the weights that are stored
                model.load_state_dict(weights)
                parts |= fingerprint.record(model, parts)
        try:
            if not self._saves:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                storage.remove_partial(self.path)
            storage.write(self.path, parts, weights, state | {"identity": self._identity})
        except OSError as error:
            if not self._saves and self.found is None:
                raise
            warnings.warn(
                f"step {state['step']} could not be saved ({error}). {self.path} holds an earlier "
                "step, and the model in memory is unharmed",
                stacklevel=2,
            )
        now, self._saves = time.perf_counter(), self._saves + 1
        usual = max(_SECONDS_BETWEEN_SAVES, (now - started) / _MOST_TIME_SAVING)
        self._next_save = now + (usual if self.every is None else self.every)

    @contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Note Ctrl-C and SIGTERM, and hand them on at the end. A second Ctrl-C does not wait."""
        main = threading.current_thread() is threading.main_thread()
        usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if main}
        usual = {
            n: handler for n, handler in usual.items() if handler not in (None, signal.SIG_IGN)
        }

        def note(number: int, frame: Any) -> None:
            if number == self.signal_number == signal.SIGINT:
                self.signal_number = 0
                raise KeyboardInterrupt
            self.signal_number = number

        self.signal_number = 0
        for number in usual:
            signal.signal(number, note)
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
            if self.signal_number:
                signal.raise_signal(self.signal_number)


def _plain(setting: Any) -> Any:
    return digest([setting]) if isinstance(setting, Tensor) else float(setting)
