"""Find a mesh dependence in your own model, and keep it out with a test."""

import torch
from torch_geometric.data import Data

import pygno
from pygno.testing import assert_converges


class GlobalContext(torch.nn.Module):
    """Adds the mean of the features over the domain to those at each node."""

    def __init__(self, weighted: bool) -> None:
        super().__init__()
        self.lift = torch.nn.Linear(3, 16)
        self.project = torch.nn.Linear(16, 1)
        self.weighted = weighted

    def forward(self, data: Data) -> torch.Tensor:
        h = self.lift(data.x).tanh()
        weight = data.quad_weight if self.weighted else torch.ones_like(data.quad_weight)
        return self.project((h + weight @ h / weight.sum()).tanh())


def main() -> None:
    torch.manual_seed(0)
    data = pygno.from_points(torch.rand(60, 2))

    # The plain mean over nodes leans towards wherever the mesh is dense.
    print(pygno.refinement_study(GlobalContext(weighted=False), data, in_channels=3), end="\n\n")

    # With quadrature weights it is an integral. This line belongs in your tests.
    print(assert_converges(GlobalContext(weighted=True), data, in_channels=3))


if __name__ == "__main__":
    main()
