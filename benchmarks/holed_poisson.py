"""``pygno train`` with its defaults on public solutions, tested before and after refinement.

The data are ``holed_poisson.pt`` from PINA (mathLab/PINA, tutorials/tutorial22, MIT licence).
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from measure import describe_machine

import pygno
from pygno import transforms as T


def write_folders(source: Path, root: Path) -> None:
    stored = torch.load(source, weights_only=True)
    pos, cells = torch.stack([stored["x"].T, stored["y"].T], -1), {"triangle": stored["triang"]}
    meshes = pygno.datasets.MeshArrays(pos, cells, fields={"u": stored["u"].T})
    refine = T.Refine(2, region=((0, 0), (1 / 3, 1)))
    for i, mesh in enumerate(meshes):
        copies = {"test": mesh, "refined": refine(mesh)} if i % 5 == 2 else {"train": mesh}
        for folder, data in copies.items():
            (root / folder).mkdir(exist_ok=True)
            pygno.write(root / folder / f"{i}.vtu", T.AddBoundaryDistance()(data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holed_poisson.pt")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_folders(args.data, root)
        command = (
            "pygno train train --inputs boundary_distance --targets u --out run --max-seconds 240"
        )
        subprocess.run([sys.executable, "-m", *command.split(), *flags], cwd=root, check=True)
        model = pygno.load_model(root / "run")
        test, refined = (
            pygno.training.evaluate(model, root / k).error for k in ("test", "refined")
        )
    print(describe_machine("cpu"))
    print(f"test {test:.2%}, left third refined {refined:.2%}: {refined / test:.2f} times as much")


if __name__ == "__main__":
    main()
