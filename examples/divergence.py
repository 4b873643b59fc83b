"""The divergence of f(x, y) = (x^2 + y, y^2), exactly and by Hutchinson's two estimates."""

import torch
from matplotlib.figure import Figure

import geodiff as gd

side = torch.linspace(-1, 1, 80)
grid = torch.stack(torch.meshgrid(side, side, indexing="xy"), -1)


def field(x):
    # Without the y in the first part, the Jacobian is diagonal and Rademacher probes are exact.
    return x**2 + x.flip(1) * x.new_tensor([1, 0])


figure = Figure((12, 3.8), dpi=110, layout="constrained")
for method, ax in zip(["exact", "gaussian", "rademacher"], figure.subplots(1, 3), strict=True):
    found = gd.divergence(field, grid, gd.Euclidean(2), method=method, probes=30, seed=0)
    error = (found - 2 * grid.sum(-1)).square().mean().sqrt()
    image = ax.imshow(
        found.numpy(), extent=(-1, 1, -1, 1), origin="lower", cmap="RdBu_r", vmin=-5, vmax=5
    )
    ax.set_title(f"{method}{'' if method == 'exact' else ', 30 probes'}: error {error:.2f}")
figure.colorbar(image, label="divergence")
figure.savefig("divergence.png")
print("wrote divergence.png")
