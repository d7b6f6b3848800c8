"""The ``config.json`` of a run in each earlier format. Its other files open as they are."""

import math
from typing import Any

Stored = dict[str, Any]


def migrated(config: Stored) -> Stored:
    for step in (_from_version_1, _from_version_2, _from_version_3)[config["version"] - 1 :]:
        config = step(config)
    return config


def _from_version_1(config: Stored) -> Stored:
    """Its fields all lie on the nodes."""
    fields = {
        key: [field | {"support": "nodes"} for field in config[key]]
        for key in ("inputs", "targets")
    }
    return config | fields | {"domain": config["domain"] | {"cell_dim": None}}


def _from_version_2(config: Stored) -> Stored:
    """Its targets are standardised, and may take either sign."""
    state = config["y" if config["settings"]["rollout"] is None else "x"]
    links, start = [], -len(config["y"]["mean"])
    for field in config["targets"]:
        own = range(start, start := start + math.prod(field["shape"]))
        links.append(
            {
                "kind": "affine",
                "shift": [config["y"]["mean"][k] for k in own],
                "scale": [config["y"]["std"][k] for k in own],
                "is_positive": [False for _ in own],
                "least_size": 0.1
                * math.hypot(*(state[key][k] for key in ("mean", "std") for k in own)),
            }
        )
    options = config["options"] | ({"amplify": False} if config["model"] == "boundary" else {})
    settings = config["settings"] | {"linear_in": [], "weight_decay": 0.0}
    return config | {"links": links, "options": options, "settings": settings}


def _from_version_3(config: Stored) -> Stored:
    """It knows its data by their statistics alone."""
    rows = [config[side][key] for side in "xy" for key in ("mean", "std")]
    return config | {
        "settings": config["settings"] | {"group_by": None, "given": []},
        "peaks": [None for _ in config["targets"]],
        "fingerprint": [x for row in (*rows, config["domain"]["measure"]) for x in row],
    }
