"""Train on one mesh of which each rank holds a part.

torchrun --standalone --nproc-per-node 2 examples/split_mesh.py
"""

import argparse
from pathlib import Path

import torch
from safetensors.torch import load_model, save_model
from torch import distributed

import pygno
from pygno.distributed import backward, gather, partition, split_mesh


def main(steps: int, checkpoint: Path) -> None:
    distributed.init_process_group("gloo")
    is_first = distributed.get_rank() == 0
    mesh = pygno.quadrature.tensor_grid([100, 100])
    mesh.x = torch.sin(2 * torch.pi * mesh.pos[:, :1])
    mesh.y = mesh.x * mesh.pos[:, 1:]
    part = partition(mesh)

    torch.manual_seed(0)  # Every rank needs the same weights.
    model = pygno.nn.thin_sources(pygno.models.GNO(1, 1, dim=2, depth=2, decoder=False), 0.5)
    if checkpoint.exists():
        load_model(model, checkpoint)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    distance = pygno.losses.LpLoss(relative=True)

    with split_mesh():
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            loss = distance(model(part), part.y, part.quad_weight)
            backward(loss, model.parameters())
            optimizer.step()
            if is_first and (step % 10 == 0 or step == steps):
                print(f"step {step}: error {loss.item():.1%}", flush=True)
                draft = checkpoint.with_suffix(".draft")
                save_model(model, str(draft))
                draft.replace(checkpoint)
        with torch.no_grad():
            prediction = gather(model(part), part)
    if is_first:
        print(f"on the whole mesh: error {distance(prediction, mesh.y, mesh.quad_weight):.1%}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--checkpoint", type=Path, default=Path("split_mesh.safetensors"))
    main(**vars(parser.parse_args()))
