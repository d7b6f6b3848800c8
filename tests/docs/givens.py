"""What each page's code takes for granted: the reader's own tensors, models and files."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import torch_geometric
from refinement.meshes import box
from training.problems import averaging, decaying, train

import pygno


def names_for(page, folder):
    data = box("triangle", 5, jitter=0.3)
    n, channels = len(data.pos), {"attention": 64, "models": 1, "large": 1}.get(page, 3)
    data.x, data.y = torch.randn(n, channels), torch.randn(n, 1)
    names = {"pygno": pygno, "torch": torch, "np": np, "torch_geometric": torch_geometric}
    names |= {key: data[key] for key in ("x", "pos", "quad_weight")} | {
        "data": data,
        "batch": torch.zeros(n, dtype=torch.long),
        "query_x": torch.randn(7, channels),
        "query_pos": 0.1 + 0.8 * torch.rand(7, 2),
        "query_batch": torch.zeros(7, dtype=torch.long),
        "layer": pygno.nn.GNOConv(channels, 2, 2, 0.3),
        "model": pygno.models.GNO(channels, 1, 2, channels=4, depth=1, radius=0.4),
        "out": torch.randn(n, 1),
        "target": data.y,
        "triangles": data.face.T,
    }
    if page in ("training", "distributed", "datasets", "pygno"):
        write_simulations(folder)
    if page == "pygno":
        train(folder / "solved", folder / "run", inputs="coefficient")
    if page.startswith("pygno"):
        names |= vars(importlib.import_module(page)) | {"mesh": solved(data)}
    return names | OWN.get(page, lambda _: {})(data)


def solved(data):
    n = len(data.pos)
    fields = {"pressure": torch.rand(n), "velocity": torch.rand(n, 2)}
    return data.update(
        fields | {"cell_density": torch.rand(50), "group_outlet": data.pos[:, 0] == 1}
    )


def write_simulations(folder):
    for k, name in enumerate(["solved/a", "solved/b", "solved/c", "held_back/d", "new"]):
        data = averaging(k)
        save(folder / f"{name}.vtu", data.update({"coefficient": data.a}))
    for k in range(2):
        data, steps = decaying(k), []
        for step, state in enumerate(data.pop("u").unbind(1)):
            data.update({"pressure": state, "velocity": state[:, None] * data.pos})
            save(folder / f"series/{k}/{step}.vtu", data)
            steps.append(f'<DataSet timestep="{step}" file="{k}/{step}.vtu"/>')
        text = f'<VTKFile type="Collection"><Collection>{"".join(steps)}</Collection></VTKFile>'
        (folder / f"series/{k}.pvd").write_text(text)
    save(folder / "start.vtu", data)


def save(path: Path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    pygno.write(path, data)


def grids(data):
    x, y = np.meshgrid(np.arange(4.0), np.arange(3.0), indexing="ij")
    on_grids = {"a": torch.rand(2, 85, 85), "p": torch.rand(2, 85, 85), "mach": torch.rand(2, 4, 3)}
    clouds = {"clouds": torch.rand(2, 50, 2), "stress": torch.rand(2, 50)}
    return (
        on_grids | clouds | {"u": torch.rand(2, 36), "X": np.stack([x, x]), "Y": np.stack([y, y])}
    )


OWN = {
    "datasets": grids,
    "graphs": lambda data: {"dataset": SimpleNamespace()},
    "meshes": lambda data: {
        "u": data.y,
        "nodes": torch.arange(6),
        "xyz": torch.nn.functional.normalize(torch.randn(300, 3)),
    },
    "models": lambda data: {
        "dataset": [
            data.clone().update({"x": torch.randn(36, 1), "y": torch.randn(36, 3)})
            for _ in range(40)
        ]
    },
    "refinement": lambda data: {"gnn": torch_geometric.nn.GCNConv(3, 2)},
}
