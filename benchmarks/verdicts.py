"""How often the refinement study is wrong, on the tests' zoo of right and wrong operators."""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

import torch

import pygno

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from refinement.meshes import box, cloud, saddle
from refinement.operators import CASES, CONVERGENT, DISGUISED

# Each gives a mesh for a seed, and has a radius that spans its cells.
MESHES = {
    "graded line": (lambda seed: box("line", 20, jitter=0.4, grading=2, seed=seed), 0.2),
    "triangles": (lambda seed: box("triangle", 4, jitter=0.4, seed=seed), 0.35),
    "surface": (lambda seed: saddle(4, seed), 0.35),
    "cloud": (lambda seed: cloud(25, 2, seed), 0.4),
}
OPERATORS = {name: make for name, (make, _) in CASES.items()} | DISGUISED


def verdicts(name: str, levels: int, seeds: range) -> Counter[str]:
    found: Counter[str] = Counter()
    for (mesh_for, radius), seed in itertools.product(MESHES.values(), seeds):
        torch.manual_seed(seed)
        mesh = mesh_for(seed)
        operator = OPERATORS[name](mesh.pos.shape[1], radius)
        found[pygno.refinement_study(operator, mesh, levels=levels, seed=seed).verdict] += 1
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 20], metavar=("FIRST", "END"))
    seeds = range(*parser.parse_args().seeds)
    totals: dict[tuple[bool, int], Counter[str]] = {}
    print("| operator | levels | verdicts |\n|---|--:|---|")
    for name, levels in itertools.product(OPERATORS, (3, 2)):
        found = verdicts(name, levels, seeds)
        totals.setdefault((name in CONVERGENT, levels), Counter()).update(found)
        listed = ", ".join(f"{count} {verdict}" for verdict, count in found.most_common())
        print(f"| {name} | {levels} | {listed} |", flush=True)
    for (is_right, levels), found in totals.items():
        kind = "right" if is_right else "wrong"
        print(f"{kind} operators, {levels} levels, {found.total()} studies: {dict(found)}")


if __name__ == "__main__":
    main()
