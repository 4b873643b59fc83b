"""Load each model in a folder, and store its samples."""

import sys
from pathlib import Path

import kinds
import torch

import geodiff as gd

folder = Path(sys.argv[1])
conditions = torch.load(folder / "conditions.pt")
models = {kind: gd.load(folder / f"{kind}.safetensors") for kind in conditions}
torch.save(
    {k: kinds.draw(models[k], given) for k, given in conditions.items()}, folder / "drawn.pt"
)
