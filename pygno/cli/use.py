"""What the commands show of a trained model."""

from pathlib import Path

from pygno.cli import console
from pygno.refinement.report import ratio
from pygno.training import Evaluation

_WORST = 3


def show_evaluation(evaluation: Evaluation) -> None:
    targets = evaluation.to_dict()["targets"]
    rows = [
        [name, *map(ratio, [*found["relative_l2"].values(), found["centered_l2"]["mean"]])]
        for name, found in targets.items()
    ]
    console.say(f"Relative L2 error on {len(evaluation.names):,} case(s)", style="bold")
    console.print_table(["target", "mean", "median", "max", "mean, of its variation"], rows)
    for target, errors in evaluation.errors.items():
        known = [
            (e, name) for e, name in zip(errors, evaluation.names, strict=True) if e is not None
        ]
        worst = (f"{Path(name).name} ({ratio(e)})" for e, name in sorted(known)[::-1][:_WORST])
        if known:
            console.say(f"Worst for {target}: {', '.join(worst)}")
        if len(known) < len(errors):
            console.say(
                f"{target} is zero in {len(errors) - len(known):,} case(s), which are left out."
            )
