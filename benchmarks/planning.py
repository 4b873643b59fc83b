"""Planning among obstacles that were not seen in training, judged by shapely and against OMPL."""

import argparse
import copy
import json
import math
import statistics
import time
import warnings

import numpy as np
import shapely
import torch
from common import print_machine
from matplotlib.figure import Figure
from scenes import RRTConnect, count_routes, queries, scene_file, trained
from torch import Tensor

import geodiff as gd
from geodiff.planning import Planner, Scene, costs

NAMES = ["circles2d", "dense2d", "narrow_passage_dense2d", "planar2link", "planar4link"]
SEEDS = [0, 1, 11, 42, 4242, 438233955]
warnings.filterwarnings("ignore", "none of the")


def unlearned(planner: Planner) -> Planner:
    """The same machinery, with only the variance of each mode."""
    planner = copy.deepcopy(planner)
    last = planner.model.network.exit.requires_grad_(False)
    last.weight.zero_()
    last.bias.fill_(1e-30)  # at exactly 0, the planner would ask to be fitted
    return planner


def raw_samples() -> None:
    figure = Figure((20, 4.3), dpi=90, layout="constrained")
    for name, ax in zip(NAMES, figure.subplots(1, len(NAMES)), strict=True):
        planner, scene, ends = trained(name), Scene.from_file(scene_file(name)), queries(name)
        started = time.perf_counter()
        plans = [planner.plan(*pair, 100, scene=scene, seed=0) for pair in ends]
        seconds = (time.perf_counter() - started) / len(ends)
        shares, peer = torch.stack([each.valid.float().mean() for each in plans]), RRTConnect(scene)
        solvable = torch.tensor(
            [
                s > 0 or peer.plan(e, 10, False) is not None
                for s, e in zip(shares, ends, strict=True)
            ]
        )
        plain = unlearned(planner)
        without = [plain.plan(*e, 20, scene=scene, seed=0).valid for e in ends[solvable]]
        print(
            f"{name}: {shares[solvable].mean():.1%} valid ({torch.cat(without).float().mean():.1%} "
            f"with no learned model); {int((shares > 0).sum())} solved of {int(solvable.sum())} "
            f"solvable; {seconds:.2f} s for 100",
            flush=True,
        )
        gd.plot.paths(plans[int(solvable.nonzero()[0])], ax=ax)
        if name == "circles2d":
            listed = json.loads(scene_file("circles2d_queries").read_text())["queries"]
            ratios = [
                float(costs.length(each.paths[each.valid]).mean()) / query["shortest"]
                for each, query in zip(plans, listed, strict=True)
            ]
            routes = [count_routes(each.paths[:32][each.valid[:32]], scene) for each in plans]
            print(
                f"  length over shortest {np.mean(ratios):.3f}, routes in 32 {np.mean(routes):.1f}"
            )
    figure.savefig("planning.png")


def against_shapely() -> None:
    """Unguided paths graze and cross obstacles most, so they try the check hardest."""
    total = valid = wrong = missed = 0
    for name in NAMES[:3]:
        planner, scene = trained(name), Scene.from_file(scene_file(name))
        content = json.loads(scene_file(name).read_text())
        shapes = [(shapely.box(-1, -1, 1, 1).boundary, 0.0)]
        for part in (content["fixed"], content["extra"]):
            shapes += [(shapely.Point(each["center"]), each["radius"]) for each in part["spheres"]]
            for box in part["boxes"]:
                centre, half = np.array(box["center"]), np.array(box["size"]) / 2
                half -= box["corner_radius"]
                shapes.append(
                    (shapely.box(*(centre - half), *(centre + half)), box["corner_radius"])
                )
        for index, ends in enumerate(queries(name)):
            for avoid, n in (("constraint", 700), (None, 300)):
                plans = planner.plan(*ends, n, scene=scene, avoid=avoid, steps=12, seed=index)
                lines, hit = shapely.linestrings(plans.paths.double().numpy()), np.zeros(n, bool)
                shapely.prepare(lines)
                for shape, radius in shapes:
                    hit |= shapely.dwithin(lines, shape, radius + content["margins"]["evaluation"])
                marked = plans.valid.numpy()
                total, valid = total + n, valid + marked.sum()
                wrong, missed = wrong + (marked & hit).sum(), missed + (~marked & ~hit).sum()
    print(
        f"{total} paths, {valid} marked valid, {wrong} of them collide; {missed} free but refused"
    )


def time_to(wanted: int, planner: Planner, ends: Tensor, **options: object) -> tuple[float, float]:
    """The seconds until this many valid paths are in hand, and their mean length."""
    started, found, drawn = time.perf_counter(), [], 0
    while (count := sum(map(len, found))) < wanted and drawn < 5000:
        more = round(1.08 * (wanted - count) * max(drawn, 1) / max(count, 1)) + 3
        plans = planner.plan(*ends, min(more, 1000), seed=drawn, **options)
        found, drawn = [*found, plans.paths[plans.valid]], drawn + len(plans.paths)
    seconds = time.perf_counter() - started if count >= wanted else math.inf
    return seconds, float(costs.length(torch.cat(found)).mean())


def against_ompl() -> None:
    for name in NAMES[:4]:
        planner, scene = trained(name), Scene.from_file(scene_file(name))
        peer, rows = RRTConnect(scene), []
        planner.plan(*queries(name)[0], 1, scene=scene)  # each has now built its table
        for ends in queries(name)[:20]:
            if peer.plan(ends, 1) is None:
                continue
            started = time.perf_counter()
            theirs = [peer.plan(ends) for _ in range(100)]
            row = [time.perf_counter() - started]
            row.append(np.mean([np.linalg.norm(np.diff(p, axis=0), axis=1).sum() for p in theirs]))
            row.append(np.mean([bool(scene.is_free(path)) for path in theirs[:20]]))
            for steps in (None, 8):
                row += time_to(100, planner, ends, scene=scene, steps=steps)
                row.append(time_to(1, planner, ends, scene=scene, steps=steps)[0])
            rows.append(row)
        ompl, length, free, *ours = np.mean(rows, 0)
        print(f"{name}, {len(rows)} queries. OMPL: 100 in {ompl:.3f} s, {free:.0%} wholly free")
        for label, (many, own, one) in (("default", ours[:3]), ("8 steps", ours[3:])):
            print(
                f"  {label}: 100 in {many:.3f} s ({ompl / many:.1f}x), one in {1000 * one:.0f} ms, "
                f"{own / length:.2f} of OMPL's length",
                flush=True,
            )


def tables() -> None:
    scene, ends = Scene.from_file(scene_file("circles2d")), [[-0.85, -0.8], [0.9, 0.75]]
    modes = trained("circles2d")
    thesis = {m: trained("circles2d", m, arguments.seconds) for m in ("waypoints", "reflected")}
    rows = [
        *((f"modes, {a}", modes, a) for a in ("constraint", "cost", None)),
        ("no learned model, constraint", unlearned(modes), "constraint"),
        *((f"{m}, {a}", planner, a) for m, planner in thesis.items() for a in ("cost", None)),
    ]
    figure = Figure((16, 8.6), dpi=90, layout="constrained")
    for (title, planner, avoid), ax in zip(rows, figure.subplots(2, 4).flat, strict=True):
        for where, own in (("fixed", planner.scene), ("extra", scene)):
            plans = [planner.plan(*ends, 50, scene=own, avoid=avoid, seed=seed) for seed in SEEDS]
            columns = np.array([list(each.metrics().values()) for each in plans]).T
            cells = [
                f"{min(c):.3g}, {statistics.median(c):.3g}, {max(c):.3g}" if len(c) else "none free"
                for c in (column[np.isfinite(column)] for column in columns)
            ]
            print(f"| {title} | {where} | {' | '.join(cells)} |", flush=True)
        gd.plot.paths(plans[0], ax=ax)
        ax.set_title(f"{title}: {ax.get_title()}")
    figure.savefig("planning_tables.png")


PARTS = {"raw": raw_samples, "ompl": against_ompl, "shapely": against_shapely, "tables": tables}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"any of {list(PARTS)}")
parser.add_argument("--seconds", type=float, default=100, help="to train the thesis's methods")
arguments = parser.parse_args()
print_machine()
for part in arguments.parts:
    PARTS[part]()
