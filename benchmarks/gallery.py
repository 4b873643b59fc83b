"""Run each example with no arguments, and write the gallery's page and its pictures.

Name examples to run only those, and keep the rest of the page.
"""

import ast
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
SHORTENED = {
    "rotated_mnist": 8,
    "histology": 20,
    "symmetric_spheres": 10,
    "reflected_checkerboard": 8,
}
SHORTENED |= dict.fromkeys(["deblurring", "ct_to_pet", "vessels"], 30)
SHORTENED |= dict.fromkeys(["earth", "torsions", "mesh_density", "handed_points"], 15)
PAGE = """# Gallery

Each example runs with no arguments and no download, on made-up data, and writes its picture in the
current folder. Those that learn take your own data, as `--help` shows, and `--seconds` sets the
training time of each model. The image examples have a larger size with `--gpu`, and split your data
by position, so give it in order of region or patient.

`python benchmarks/gallery.py` makes this page. The times are on [two CPU cores](figures.md).
"""

earlier = (ROOT / "docs" / "gallery.md").read_text()
for script in sorted((ROOT / "examples").glob("*.py")):
    if (name := script.stem) == "stand_ins":
        continue
    if sys.argv[1:] and name not in sys.argv:
        PAGE += re.search(rf"\n## {name}\n.*?webp\)\n", earlier, re.DOTALL)[0]
        continue
    options = ["--seconds", str(SHORTENED[name])] if name in SHORTENED else []
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        subprocess.run([sys.executable, script, *options], cwd=folder, check=True)
        seconds = time.perf_counter() - started
        picture = Image.open(Path(folder, f"{name}.png")).convert("RGB")
    picture.thumbnail((1100, 800))
    (ROOT / "docs" / "gallery").mkdir(exist_ok=True)
    picture.save(ROOT / "docs" / "gallery" / f"{name}.webp", quality=80)
    command = " ".join([f"python examples/{name}.py", *options])
    PAGE += f"\n## {name}\n\n{ast.get_docstring(ast.parse(script.read_text()))}\n\n"
    PAGE += f"`{command}`, {seconds:.0f} s\n\n![The picture of {name}](gallery/{name}.webp)\n"
(ROOT / "docs" / "gallery.md").write_text(PAGE)
