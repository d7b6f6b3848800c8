"""The cost of weights in softmax attention, and how the linear forms grow with the points."""

import argparse
from collections.abc import Callable
from functools import partial

import torch
from measure import HEADER, Contenders, compare, describe_machine
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pygno.nn import Attention, LinearAttention, SliceAttention

CHANNELS, HEADS = 64, 4
LINEAR = {
    "galerkin": partial(LinearAttention, form="galerkin"),
    "fourier": partial(LinearAttention, form="fourier"),
    "normalized": partial(LinearAttention, form="normalized"),
    "slice": SliceAttention,
}


def cloud(points: int, device: str) -> tuple[Tensor, Tensor, Tensor]:
    """Values, positions and unequal weights."""
    x = torch.randn(points, CHANNELS, device=device, requires_grad=True)
    return x, torch.rand(points, 3, device=device), 0.1 + torch.rand(points, device=device)


def step(layer: nn.Module, forward: Callable[[], Tensor], *inputs: Tensor) -> Callable[[], object]:
    """A forward and a backward pass, to the inputs and the parameters."""
    grad = torch.randn_like(inputs[0])
    return lambda: torch.autograd.grad(forward(), [*inputs, *layer.parameters()], grad)


def softmax(points: int, heads: int, device: str) -> Contenders:
    layer = Attention(CHANNELS, heads).to(device)
    x, pos, weight = cloud(points, device)
    learned = weight.clone().requires_grad_()

    def unweighted() -> Tensor:
        query, key, value = (
            linear(x).view(1, points, heads, -1).transpose(1, 2)
            for linear in (layer.query, layer.key, layer.value)
        )
        mixed = scaled_dot_product_attention(query, key, value)
        return layer.out(mixed.transpose(1, 2).reshape(points, CHANNELS))

    with torch.no_grad():
        torch.testing.assert_close(layer(x, pos, torch.ones_like(weight)), unweighted())
    return {
        "unweighted": step(layer, unweighted, x),
        "Attention": step(layer, partial(layer, x, pos, weight), x),
        "Attention, weights with gradients": step(
            layer, partial(layer, x, pos, learned), x, learned
        ),
    }


def growth(form: str, sizes: list[int], device: str) -> Contenders:
    layer = LINEAR[form](CHANNELS, HEADS).to(device)
    clouds = {f"{points:,} points": cloud(points, device) for points in sizes}
    return {name: step(layer, partial(layer, *args), args[0]) for name, args in clouds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["softmax", *LINEAR]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    device, repeats = arguments.device, arguments.repeats
    print(describe_machine(device), HEADER.replace("pygno's", "the first"), sep="\n\n")
    for name in arguments.only:
        torch.manual_seed(0)
        if name == "softmax":
            for heads in (HEADS, 1):
                workload = f"softmax, {heads} x {CHANNELS // heads}"
                compare(workload, softmax(8192, heads, device), 3 * repeats, device)
        else:
            compare(name, growth(name, [100_000, 300_000, 1_000_000], device), repeats, device)


if __name__ == "__main__":
    main()
