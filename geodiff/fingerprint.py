"""Recognising the parts that are a user's own code, by their outputs on fixed probe inputs.

A probe must give the same on any device and in any later version. So it calls only what has one
right answer, or what the user has written, and its inputs are stored or come from a frozen stream.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from . import storage
from .composition import Composition
from .conditions import Classes, Image
from .guard import require_same_domain, witness
from .manifolds import State
from .noise import Noise
from .sde import Perturbed
from .tensors import evaluating, per_row

_ROWS, _INPUT_VALUES, _KEPT_VALUES = 16, 2**12, 32
_ROLES = ("domain", "condition", "sde", "network", "symmetry", "loss", "autoencoder")
_TOLERANCE = 1e-3
_NETWORK_TOLERANCE = 1e-2  # a GPU's TF32 convolutions keep three digits

Calls = dict[str, Callable[[], Any]]


def record(model: Composition, parts: dict[str, Any]) -> dict[str, Any]:
    """What a file adds to the description of these parts of the model: nothing, if none is code."""
    roles = own_roles(parts)
    found: dict[str, Any] = {"witness": witness(model.domain)} if "domain" in roles else {}
    if not roles:
        return found
    with suppress(Exception):  # a part that cannot be probed must not cost its user the weights
        inputs, outputs = _inputs(model), {}
        for role in roles:
            first, second = (_outputs(model, role, inputs, seed) for seed in range(2))
            # What draws on torch's own generators would differ on another device.
            outputs[role] = {
                name: output
                for name, output in first.items()
                if isinstance(output, Tensor) and _gap(second[name], output) < _TOLERANCE / 10
            }
        rounding = max(torch.finfo(each.dtype).eps for each in _floats(model))
        found["probes"] = {
            "inputs": inputs,
            "outputs": outputs,
            "device": model.device.type,
            "rounding": rounding,
        }
    return found


def require_same(model: Composition, described: dict[str, Any]) -> None:
    """Refuse a model that holds a file's weights, but does not behave as the saved one did."""
    if described.get("witness"):
        require_same_domain(model.domain, described["witness"])
    if (probes := described.get("probes")) is None:
        return
    for role, saved in probes["outputs"].items():
        found = _outputs(model, role, probes["inputs"], 0)
        tolerance = _NETWORK_TOLERANCE if role in ("network", "autoencoder") else _TOLERANCE
        for name, expected in saved.items():
            output = found.get(name, LookupError("it has none of its own"))
            if isinstance(output, Exception):
                if probes["device"] != model.device.type:  # it may run only where it was trained
                    continue
                raise ValueError(
                    f"this {role} is not the one that was saved: its {name} fails on inputs that "
                    f"the saved one took ({output})"
                ) from output
            if not (gap := _gap(output, expected)) <= max(tolerance, 8 * probes["rounding"]):
                raise ValueError(
                    f"this {role} is not the one that was saved: on the same inputs its {name} "
                    f"differs (relative error {gap:.2g})"
                )
    if model.condition is not None:  # for the next save
        model.condition.probe_rows = probes["inputs"]["conditions"]


@contextmanager
def restoring(*modules: Any, always: bool = False) -> Iterator[None]:
    """Put back the weights of any modules among these after an error, or `always`."""
    kept = [
        (each, copy.deepcopy(each.state_dict())) for each in modules if isinstance(each, nn.Module)
    ]
    undo = True
    try:
        yield
        undo = always
    finally:
        for module, state in kept if undo else ():
            for name, tensor in module.state_dict(keep_vars=True).items():
                tensor.data = tensor.data.to(state[name].dtype)
            module.load_state_dict(state)


def own_roles(parts: dict[str, Any]) -> list[str]:
    """The roles of the parts that a file cannot describe."""
    return [role for role in _ROLES if _is_code(parts.get(role))]


def _is_code(part: Any) -> bool:
    return part is not None and "settings" not in storage.describe(part)


def _floats(module: nn.Module) -> list[Tensor]:
    return [each for each in (*module.parameters(), *module.buffers()) if each.is_floating_point()]


class _FrozenNoise(Noise):
    """Draws from NumPy's legacy generator, whose stream is the same in every version."""

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__(generator)
        self._stream = np.random.RandomState(0)

    def normal(self, *shape: int) -> Tensor:
        return self._tensor(self._stream.standard_normal(shape))

    def uniform(self, *shape: int) -> Tensor:
        return self._tensor(self._stream.random_sample(shape))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.generator.device)


@torch.no_grad()
def _inputs(model: Composition) -> dict[str, Any]:
    """Points, times and short steps, which a later version might choose differently."""
    sde, domain, noise = model.sde, model.sde.domain, Noise.seeded(0, model.device)
    n = max(2, min(_ROWS, _INPUT_VALUES // math.prod(domain.shape)))
    rows = model.condition.probe_rows if model.condition and _is_code(model.condition) else None
    if domain.compact:
        x = domain.sample_uniform(n, generator=noise.generator)
    elif sde.standardises:
        x = domain.origin().to(model.device).expand(n, *domain.shape)
        x = domain.exp(x, noise.tangent(domain, State(x)))
    else:
        x = sde.sample_prior(n, noise, _features(model, n, rows))
    x = _placed(x, model)
    return {
        "x": x,
        "t": sde.time((torch.arange(n).to(x) + 0.57) / n),
        "v": 0.05 * domain.length_scale * noise.tangent(domain, domain.locate(x)),
        "conditions": rows,
    }


def _features(model: Composition, n: int, rows: Tensor | None) -> Tensor | None:
    condition = model.condition
    if condition is None:
        return None
    if rows is not None:
        with suppress(Exception):  # which the condition's own probes report
            return model.features(rows[torch.arange(n) % len(rows)])
    if isinstance(condition, Classes):
        return _placed(
            torch.arange(n)[:, None] % condition.size == torch.arange(condition.size), model
        )
    pixels = model.sde.domain.shape[1:] if isinstance(condition, Image) else ()
    return _placed(_FrozenNoise.seeded(0).normal(n, condition.size, *pixels), model)


def _placed(values: Tensor, model: Composition) -> Tensor:
    """A copy, which a part may overwrite, on the model's device and in its precision."""
    return values.to(model.get_buffer("_calibrated"), copy=True)


class _Probe:
    """The calls that show how each part behaves."""

    def __init__(self, model: Composition, inputs: dict[str, Any], seed: int) -> None:
        self.model, self.seed, self.rows = model, seed, inputs["conditions"]
        self.x, self.t, self.v = (_placed(inputs[name], model) for name in "xtv")
        self.features = _features(model, len(self.x), self.rows)

    @property
    def noise(self) -> Noise:
        return _FrozenNoise.seeded(self.seed, self.x.device)

    @property
    def state(self) -> State:
        return self.model.sde.domain.locate(self.x)

    def domain(self) -> Calls:
        domain, x, v = self.model.sde.domain, self.x, self.v
        return {
            "inner": lambda: domain.inner(x, v),
            "to_tangent": lambda: domain.to_tangent(x, self.noise.like(x)),
            "exp": lambda: domain.exp(x, v),
        } | _written(domain, {"project": lambda: domain.project(x + v.flip(0))})

    def sde(self) -> Calls:
        sde: Any = self.model.sde  # which only as a walk has `_reflect`
        x, t, given = self.x, self.t, self.features
        shares = self.noise.uniform(len(x)).to(x)
        return {
            "time": lambda: sde.time(shares),
            "sigma": lambda: sde.sigma(t),
            "signal": lambda: sde.signal(t),
            "diffusion": lambda: sde.diffusion(t),
            "drift": lambda: sde.drift(self.state, t, given),
            "place": lambda: sde.place(x, t, given),
            "network_input": lambda: sde.network_input(x, t, given),
            "score_scale": lambda: sde.score_scale(t),
            "prior_log_prob": lambda: sde.prior_log_prob(x, given),
        } | _written(
            sde,
            {
                "to_score": lambda: sde.to_score(self.state, self.v, t),
                "_reflect": lambda: sde._reflect(sde.domain, self.state, 10 * self.v).x,
                "training_time": lambda: sde.training_time(shares),
                "sample_prior": lambda: sde.sample_prior(len(x), self.noise, given),
                "perturb": lambda: _joined(sde.perturb(x, t, self.noise, given, 0 * t)),
            },
        )

    def network(self) -> Calls:
        def forward() -> Tensor:
            model = self.model
            inputs = [model.sde.as_seen(self.x), model.sde.sigma(self.t)]
            if model.condition is not None and self.features is not None:
                inputs.append(model.condition.hide(self.features, None))
            like = (*_floats(model.network), self.x)[0]
            return model.network(*(each.to(like.device).contiguous() for each in inputs))

        return {"output": forward}

    def symmetry(self) -> Calls:
        group = self.model.symmetry
        assert group is not None

        def action() -> Tensor:
            orbit = self.model.orbits(self.x).transpose(0, 1)
            # An infinite group lists random elements, whose mean alone is fixed.
            return orbit if group.order < math.inf else self.x + orbit.mean(1)

        return {"action": action, "centre": lambda: torch.tensor(group.centre or [0.0])}

    def loss(self) -> Calls:
        """On a process and a field that stand in for the model's, so that it alone tells."""
        loss, process = copy.copy(self.model.objective), copy.copy(self.model.sde)
        loss.batches = 0

        def perturb(x0: Tensor, t: Tensor, *_: Any) -> Perturbed:
            return Perturbed(self.state, self.v / self.v.std(), process.sigma(t) ** 2)

        def field(state: State, t: Tensor, *_: Any) -> Tensor:
            return process.domain.tangent_at(state, (state.x + per_row(t, state.x)).sin())

        process.perturb = perturb  # type: ignore[assignment]
        inputs = self.x, self.t, self.noise, self.features, 0 * self.t
        return {
            "value": partial(loss, process, field, *inputs),
            "rescale": lambda: loss.rescale(self.v),
        }

    def condition(self) -> Calls:
        condition, rows = self.model.condition, self.rows
        assert condition is not None
        return {
            "check": lambda: condition.check(rows, "rows")[0],
            "encode": lambda: self.model.features(rows),
            "turns": lambda: torch.tensor([condition.turns]),
        }

    def autoencoder(self) -> Calls:
        assert self.model.latents is not None
        autoencoder, sides = self.model.latents.autoencoder, self.model.domain.shape[1:]
        like = (*_floats(autoencoder), self.x)[0]
        picture = 2 * self.noise.uniform(1, autoencoder.channels, *sides).to(like) - 1
        return {
            "encode": lambda: autoencoder.encode(picture),
            "decode": lambda: autoencoder.decode(self.x[:1].to(like)),
        }


def _written(part: Any, calls: Calls) -> Calls:
    """The calls of methods that the user has written, as the library's own may change."""
    return {
        name: call
        for name, call in calls.items()
        if hasattr(part, name) and not getattr(part, name).__module__.startswith("geodiff.")
    }


def _joined(drawn: Perturbed) -> Tensor:
    return torch.cat([drawn.state.x, drawn.target * per_row(drawn.weight.sqrt(), drawn.target)], 1)


@torch.no_grad()
def _outputs(
    model: Composition, role: str, inputs: dict[str, Any], seed: int
) -> dict[str, Tensor | Exception]:
    """Some values from each row of each call's output, or what the call raised."""
    outputs: dict[str, Tensor | Exception] = {}
    with evaluating(model), Noise.seeded(seed, model.device).lent_to_torch():
        for name, call in getattr(_Probe(model, inputs, seed), role)().items():
            try:
                output = call().detach().cpu().double()
                rows = output.reshape(len(output), -1)
                outputs[name] = rows[:, _kept(rows.shape[1])]
            except Exception as error:
                outputs[name] = error
    return outputs


def _kept(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)[:_KEPT_VALUES]


def _gap(found: Tensor | Exception, expected: Tensor) -> float:
    """The largest relative error of any row, where a row near zero is allowed some rounding."""
    if isinstance(found, Exception) or found.shape != expected.shape:
        return math.inf
    found, expected = (each.nan_to_num(0, 0, 0) for each in (found, expected))
    sizes = expected.norm(dim=1)
    return float(((found - expected).norm(dim=1) / (sizes + 0.1 * sizes.median() + 1e-9)).max())
