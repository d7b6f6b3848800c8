"""Deviations, novelty and sensitivities of the runs that studies.py has left."""

import argparse
import csv
import warnings
from pathlib import Path

import numpy as np
import torch

import pygno
from pygno.training import Surrogate, evaluate, sensitivity


def coverage(model: Surrogate, cases: Path) -> None:
    found = evaluate(model, cases)
    for name in model.targets:
        print(f"{name}: {found.scores[name].summary()['within_two']:.1%} within two deviations")
    novel = sum(novelty > 1 for novelty in found.novelty)
    print(f"novelty above 1 in {novel} of {len(found.novelty)} test cases")


def table(folder: Path) -> dict[str, dict[str, float]]:
    rows = csv.DictReader((folder / "cases.csv").read_text().splitlines())
    return {row["case"]: {k: float(v) for k, v in row.items() if k != "case"} for row in rows}


def lift_slope(model: Surrogate, study: Path) -> None:
    """Beside central differences, and beside a plane through the training cases' table."""
    slopes, misses, walls = [], [], []
    for name, row in table(study / "test").items():
        case, given = pygno.read(study / "test" / name), {key: row[key] for key in model.inputs}
        slopes.append(float(sensitivity(model, case, "CL", given).parameters["aoa"]))
        low, high = (
            model.outputs(case, given | {"aoa": row["aoa"] + h})["CL"] for h in (-0.1, 0.1)
        )
        misses.append(abs((high - low).item() / 0.2 / slopes[-1] - 1))
        whole = model.predict(case, given, patch="wall").cell_p_pred
        alone = model.predict(pygno.mesh.patch(case, "wall"), given, patch="wall").cell_p_pred
        walls.append(float(torch.dist(alone, whole) / whole.norm()))
    rows = table(study / "train").values()
    columns = [
        [r["aoa"], r["camber"], r["camber_at"], r["thickness"], np.log(r["Re"]), 1] for r in rows
    ]
    fitted = np.linalg.lstsq(np.array(columns), [r["CL"] for r in rows], rcond=None)[0][0]
    print(f"dCL/daoa {np.mean(slopes):.4f}, fitted {fitted:.4f}; differences {max(misses):.3%} off")
    print(f"from the wall alone, its pressure changes by up to {max(walls):.3%}")
    print(
        f"novelty at 10 degrees {model.predict(case, given | {'aoa': 10}).case_novelty.item():.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("build/studies"))
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*novelty")
    flow, solid = (pygno.load_model(args.runs / f"{n}_pygno_240_0") for n in ("rans", "bracket"))
    coverage(flow, args.folder / "rans/test")
    lift_slope(flow, args.folder / "rans")
    coverage(solid, args.folder / "bracket/test")
    print("novelty of the unlike bracket", evaluate(solid, args.folder / "bracket/unlike").novelty)


if __name__ == "__main__":
    main()
