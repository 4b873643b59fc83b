"""On a GPU: every kind of model against the CPU, each call beside its floor, and diffusers.

The rows "earthquake" and "diffusers" need the data under $GEODIFF_DATA. Each line is printed as
soon as it is known, and a row that fails does not stop the others.
"""

import copy
import sys
import traceback
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import speed
import torch
from common import OPTIONS, kernel_mixture_nll, nll, run_rows
from digits import (
    digit_classifier,
    rotated_mnist,
    sample_diffusers,
    train_diffusers,
    with_dpm_solver,
)
from speed import timed
from torch import Tensor

import geodiff as gd

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import kinds

DEVICE = "cuda"
PEER_SECONDS, SAMPLES, PEER_BATCH = 40, 2000, 256


def agreement(kind: str) -> None:
    """The same weights on both devices."""
    model, data, given = kinds.fit(kind, steps=10, device=DEVICE)
    data, given, cells = data[:4], None if given is None else given[:4], []
    pair = model, copy.deepcopy(model).cpu()
    if not model.latents:
        found, expected = (m.score(data, 10 * m.sigma_range[0], condition=given) for m in pair)
        cells.append(f"score {(found - expected).norm() / expected.norm():.0e}")
    if not model.latents and not model.traits.self_conditioning:
        found, expected = (m.log_prob(data, condition=given, tolerance=0.1) for m in pair)
        cells.append(f"log_prob {(found - expected).abs().max():.0e}")
    inside = model.domain.contains(kinds.draw(model, given)).all()
    print(f"{kind}: {', '.join([*cells, f'samples inside: {inside}'])}")


def earthquake() -> None:
    """The published protocol, as in real_data.py."""
    domain, points, rows = gd.Sphere(2), gd.datasets.earth("earthquake"), []
    for seed in range(5):
        train, validation, test = gd.datasets.split(points, seed, recurring=True)
        row = [kernel_mixture_nll(domain, train, validation, test)]
        for seconds in (5, None) if seed == 0 else (5,):
            model = gd.ScoreModel(domain)
            options = {"validation": validation, "recurring": True, "seconds": seconds}
            spent = timed(partial(gd.fit, model, train, progress=False, **options))[0]
            row.append(nll(model, test))
            print(f"earthquake {seed}, {seconds=}: {row[-1]:.3f} in {spent:.1f} s")
        rows.append(row[:2])
    kernels, ours = torch.tensor(rows).mean(0)
    print(f"earthquake, mean test NLL in 5 s: {ours:.3f}; kernel mixture {kernels:.3f}")


def against_diffusers() -> None:
    """As in against_diffusers.py, with batches that suit a GPU."""
    (train, _), (test, _) = rotated_mnist("train"), rotated_mnist("test")
    classifier, group, shown = digit_classifier(), gd.Cyclic(4), {}
    seconds = OPTIONS.seconds or PEER_SECONDS

    def report(name: str, draw: Callable[[], Tensor]) -> None:
        draw()  # untimed, as cuDNN chooses its algorithms
        spent, shown[name] = timed(draw)
        distance = gd.metrics.frechet(shown[name].cpu(), test, classifier[:-1], symmetry=group)
        print(f"{' '.join(name.split())}: distance {distance:.1f}, sampling {spent:.3f} s")

    report("data", lambda: train[:SAMPLES])
    calls = []
    for share in (4, 1):
        model = gd.ScoreModel(gd.Euclidean(1, 28, 28), symmetry=group)
        gd.fit(model, train, seconds=seconds / share, progress=False)
        report(f"geodiff\n{seconds / share:g} s", partial(model.sample, SAMPLES, seed=0))
    with model.network.register_forward_hook(lambda *_: calls.append(None)):
        model.sample(1)
    ddim = train_diffusers(train.to(DEVICE), seconds, batch_size=PEER_BATCH)
    for algorithm, clipped in product(("dpmsolver++", "sde-dpmsolver++"), (False, True)):
        pipeline = with_dpm_solver(ddim, algorithm, clipped)
        name = f"{algorithm}{', clipped' * clipped}\n{seconds:g} s, {len(calls)} calls"
        report(name, partial(sample_diffusers, pipeline, SAMPLES, len(calls), SAMPLES))
    gd.plot.images(shown, columns=16).savefig("gpu.png")


def calls(name: str) -> None:
    torch.cuda.reset_peak_memory_stats()
    print(f"{speed.table_row(name)} {torch.cuda.max_memory_allocated() / 2**30:.1f} |")


def guarded(row: Callable[[], None]) -> None:
    try:
        row()
    except Exception:
        failures.append(row)
        traceback.print_exc()
    sys.stdout.flush()


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this needs a CUDA GPU; speed.py times the CPU")
    print(f"{torch.cuda.get_device_name()}\n{speed.COLUMNS}")
    rows, failures = {f"agree-{kind}": partial(agreement, kind) for kind in kinds.KINDS}, []
    rows |= {f"time-{name}": partial(calls, name) for name in (*speed.DOMAINS, *speed.OTHERS)}
    rows |= {"earthquake": earthquake, "diffusers": against_diffusers}
    run_rows(__doc__, {name: partial(guarded, row) for name, row in rows.items()})
    sys.exit(f"{len(failures)} rows failed" if failures else 0)
