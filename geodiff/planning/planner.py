"""`Planner`: a score model of paths, given their ends, and guided round a scene's obstacles."""

import numbers
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import fingerprint, storage
from ..conditions import Vector
from ..manifolds import Euclidean
from ..manifolds.checks import require_count, require_length
from ..model import ScoreModel
from ..nn import PathNetwork
from ..noise import Noise
from ..repeats import first_copies, row_hashes
from ..sampling import Confine, Descent, EulerMaruyama, Guidance
from ..sde import Brownian, RandomWalk, VarianceExploding
from ..team import launched_team
from ..tensors import as_rows
from ..training import History, fit
from . import costs
from .arithmetic import matmul
from .avoidance import Avoidance, Renewing
from .curves import rest_to_rest, velocities
from .demonstrations import as_demonstrations, demonstrate, with_pieces
from .methods import METHODS
from .plans import Plans
from .repeated import Repeated
from .scene import Scene

PathCost = Callable[[Tensor], Tensor]

_DEFAULT_STEPS = 5000
_DEMONSTRATIONS, _FEWEST_DEMONSTRATIONS, _DEMONSTRATIONS_A_SECOND = 120_000, 500, 400
_MOST_HELD_OUT = 1000
_LEAST_TOP_NOISE = 1.8  # standard deviations of the widest coefficient
_COST_ROOM, _COLLISION_WEIGHT, _SMOOTHNESS_WEIGHT = 0.015, 1e7, 0.1


class Planner:
    """Learns paths in `scene`, and plans in it or in another with the same robot.

    Args:
        method: What is diffused. "modes": a path's sine modes. "waypoints": its waypoints, by a
            temporal U-Net. "reflected": the same, with noise that reflects off the obstacles.
        network: A module in place of the method's own, or a dict of settings for that.

    Attributes:
        model: The `ScoreModel`, whose condition is the start and the goal.
    """

    def __init__(
        self,
        scene: Scene,
        *,
        method: str = "modes",
        network: nn.Module | dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(scene, Scene):
            raise TypeError(f"scene must be a Scene, such as Scene.from_file(path); got {scene!r}")
        if method not in METHODS:
            raise ValueError(f"method must be one of {list(METHODS)}, got {method!r}")
        self.scene, self.method, self._method = scene, method, METHODS[method]
        self.curves, reflected = self._method.curves, self._method.reflects
        shape = (self.curves.size, scene.joints)
        noise = [scene.span * share for share in self._method.noise]
        if not isinstance(network, nn.Module):
            network = self._method.network(*shape, **network or {})
        ends = Vector(2 * scene.joints)
        ends.vetted = True  # by `plan`, against the scene's limits
        self.model = ScoreModel(
            Repeated(scene, shape[0]) if reflected else Euclidean(*shape),
            sde=RandomWalk(*noise, steps=2) if reflected else VarianceExploding(*noise),
            network=network,
            condition=ends,
        )

    @property
    def trained(self) -> bool:
        return self.model.calibrated and not self.model.traits.untrained

    def fit(
        self,
        demonstrations: Sequence[Any] | Tensor | None = None,
        *,
        seconds: float | None = None,
        steps: int | None = None,
        validation: float | Sequence[Any] | Tensor = 0.1,
        seed: int | None = 0,
        **options: Any,
    ) -> History:
        """Learn from your paths, each (waypoints, joints) of any length, or from generated ones.

        `seconds` includes generating them. `validation` is the share of the paths to hold out, up
        to 1,000, or other paths. The rest are `geodiff.fit`'s arguments, but for `weights`.
        """
        if "weights" in options:
            raise ValueError("demonstrations take no weights; repeat those that should count more")
        started, count = time.perf_counter(), _DEMONSTRATIONS
        if seconds is not None:
            count = round(require_length("seconds", seconds) * _DEMONSTRATIONS_A_SECOND)
        else:
            steps = require_count("steps", _DEFAULT_STEPS if steps is None else steps)
            count = steps * self._method.batch_size // 12
        count = min(max(count, _FEWEST_DEMONSTRATIONS), _DEMONSTRATIONS)
        if options.get("checkpoint") is not None:
            count = _DEMONSTRATIONS  # the same data, whatever the budget of a later sitting
            if seed is None:
                raise ValueError("a checkpoint needs a seed, to make the same paths again")
        seed = launched_team().common_seed(seed)
        noise = Noise.seeded(seed)
        if demonstrations is None:
            paths = demonstrate(self.scene.rough(), count // 2, seed=seed)
        else:
            paths = as_demonstrations(demonstrations, self.scene)  # type: ignore[arg-type]
        # A path and its pieces must not fall on both sides of the split.
        paths, held_out = self._split(paths[noise.permutation(len(paths))], validation)
        if demonstrations is None:
            paths = torch.cat([paths, paths.flip(1)])
        data, ends = self._encode(with_pieces(paths, count, noise))
        if not self.trained:
            self._calibrate(data, ends)
        if seconds is not None:
            seconds = max(seconds - (time.perf_counter() - started), 1e-3)
        defaults: dict[str, Any] = {
            "validation": self._encode(with_pieces(held_out, 256, noise)) if len(held_out) else 0,
            "batch_size": self._method.batch_size,
            "recurring": True,  # pieces are drawn with replacement, from paths already split
        }
        budget: dict[str, Any] = {"seconds": seconds, "steps": steps, "seed": seed}
        return fit(self.model, data, condition=ends, **budget, **(defaults | options))

    def plan(
        self,
        start: Any,
        goal: Any,
        n: int = 100,
        *,
        scene: Scene | None = None,
        cost: PathCost | Mapping[PathCost, float] | None = None,
        waypoints: int = 64,
        duration: float = 5.0,
        avoid: str | None = "constraint",
        steps: int | None = None,
        seed: int | None = None,
    ) -> Plans:
        """Draw `n` paths, and check each. It warns if none is valid.

        Args:
            scene: By default, the one that the planner learned in.
            cost: A differentiable function from paths (n, waypoints, joints) to (n,), or a dict
                from several to their weights. Paths descend its gradient as they are denoised.
            duration: Of a path, which sets the velocities.
            avoid: How the scene's obstacles guide: by a "constraint" on the denoised path, by a
                "cost" of collision and roughness, or not at all.
            steps: Of the sampler. With 8, it is over twice as quick, and fewer paths are valid.
        """
        scene = self.scene if scene is None else scene
        if not self.trained:
            raise ValueError("the planner has not learned anything; call fit first")
        if not isinstance(scene, Scene) or scene.joints != self.scene.joints:
            raise ValueError(f"scene must be a Scene whose robot has {self.scene.joints} joints")
        if require_count("waypoints", waypoints) < 2:
            raise ValueError("a path needs 2 waypoints or more")
        require_length("duration", duration)
        ends = torch.stack([_end(scene, "start", start), _end(scene, "goal", goal)])
        precise = any(
            getattr(e, "dtype", None) in (torch.float64, np.float64) for e in (start, goal)
        )
        rounded = ends.float().double()
        precise |= not torch.equal(rounded, rounded.clamp(*scene.limits))
        ends = ends.to(self.model.device, torch.float64 if precise else scene.dtype)
        weights = self.curves.weights(rest_to_rest(waypoints)).to(ends)
        line = matmul(weights[:, :2], ends)

        def decode(coefficients: Tensor) -> Tensor:
            return line + matmul(weights[:, 2:], coefficients.to(ends))

        guidance = self._avoidance(avoid, scene, weights, ends, decode)
        if cost is not None:
            guidance.insert(0, Descent(_through(decode, Descent(cost).terms)))
        coefficients = self.model.sample(
            n,
            condition=ends.flatten(),
            sampler=EulerMaruyama() if self._method.reflects else Renewing(),
            steps=self._method.steps if steps is None else steps,
            guidance=guidance,
            seed=seed,
        )
        paths = decode(coefficients)
        paths[:, [0, -1]] = ends
        plans = Plans(paths, velocities(paths, duration), scene.is_free(paths), scene)
        if not plans.valid.any():
            warnings.warn(plans.failure, stacklevel=2)
        return plans

    def save(self, path: storage.PathLike) -> None:
        """Write the planner and its scene to one file, atomically. `geodiff.load` reads it."""
        settings = {"scene": self.scene.settings(), "method": self.method}
        parts = {"planner": {"settings": settings}, "network": self.model.network}
        storage.write(path, parts | fingerprint.record(self.model, parts), self.model.state_dict())

    def _split(self, paths: Tensor, validation: Any) -> tuple[Tensor, Tensor]:
        if not isinstance(validation, numbers.Real):
            return paths, as_demonstrations(validation, self.scene)
        if not 0 <= float(validation) < 1:
            raise ValueError(f"validation must be a fraction from 0 to below 1, got {validation}")
        firsts = first_copies(row_hashes(paths))
        distinct, copies = firsts.unique(return_counts=True)
        count = min(int(float(validation) * len(distinct)), _MOST_HELD_OUT)
        # Copies stay together. Repeating a path is how it is weighted, so the rarest are held out.
        held = torch.isin(firsts, distinct[copies.argsort(stable=True)[:count]])
        return paths[~held], paths[held]

    def _calibrate(self, data: Tensor, ends: Tensor) -> None:
        model, network = self.model, self.model.network
        assert isinstance(model.sde, Brownian)
        widest = float(data.std(0, correction=0).max())
        model.sde.sigma_max = max(
            self.scene.span * self._method.noise[1], _LEAST_TOP_NOISE * widest
        )
        model.calibrate(data, condition=ends)
        if not isinstance(network, PathNetwork):
            return
        shares = torch.linspace(0, 1, network.probes + 2, dtype=torch.float64)[1:-1]
        weights, given = self.curves.weights(shares), model.condition
        assert isinstance(given, Vector)

        def probes(modes: Tensor, ends: Tensor) -> Tensor:
            ends = (given.shift + given.scale * ends).unflatten(1, (2, -1))
            points = weights @ torch.cat([ends, model.units.decode(modes)], 1).cpu()
            return (2 * points - sum(self.scene.limits)) / self.scene.span

        network.place(probes)

    def _encode(self, paths: Tensor) -> tuple[Tensor, Tensor]:
        coefficients = self.model.domain.project(self.curves.encode(paths))
        return coefficients, paths[:, [0, -1]].flatten(1)

    def _avoidance(
        self, avoid: str | None, scene: Scene, weights: Tensor, ends: Tensor, decode: PathCost
    ) -> list[Guidance]:
        if avoid not in ("constraint", "cost", None):
            raise ValueError(f"avoid must be 'constraint', 'cost' or None, got {avoid!r}")
        if avoid is None:
            return []
        guides: list[Guidance]
        if avoid == "constraint":
            unit = self.model.units.unit
            guides = [Avoidance(scene, weights.to(scene.dtype), ends.to(scene.dtype), unit)]
        else:
            terms = {
                costs.collision(scene, _COST_ROOM * scene.size): _COLLISION_WEIGHT / scene.span**2,
                costs.smoothness: _SMOOTHNESS_WEIGHT / scene.span**2,
            }
            guides = [Descent(_through(decode, terms))]
        if self._method.reflects and scene is not self.scene:
            guides.append(Confine(Repeated(scene, self.curves.size)))
        return guides


def _through(decode: PathCost, terms: Mapping[PathCost, float]) -> dict[PathCost, float]:
    def of_coefficients(cost: PathCost) -> PathCost:
        return lambda coefficients: cost(decode(coefficients))

    return {of_coefficients(cost): weight for cost, weight in terms.items()}


def _end(scene: Scene, name: str, value: Any) -> Tensor:
    rows, batch = as_rows(value, (scene.joints,), name)
    if batch:
        raise ValueError(f"{name} must be one configuration of {scene.joints} numbers")
    q, (low, high) = rows[0].detach().cpu().double(), scene.limits
    if ((q < low) | (q > high)).any():
        raise ValueError(
            f"the {name} {q.tolist()} is out of bounds, which are {low.tolist()} to {high.tolist()}"
        )
    if (room := float(scene.clearance(q))) <= scene.slack:
        raise ValueError(
            f"the {name} {q.tolist()} collides with an obstacle, a wall or the robot itself "
            f"(its clearance is {room:.3g})"
        )
    return q
