"""Meshes of the unit box, in every kind of cell."""

import torch

import pygno

# How each kind of cell fills a box whose corners are numbered as a hexahedron's; 8 is its centre.
FILLINGS = {
    "line": ["01"],
    "triangle": ["012", "023"],
    "quad": ["0123"],
    "tetra": ["0126", "0236", "0376", "0746", "0456", "0516"],
    "hexahedron": ["01234567"],
    "wedge": ["012456", "023467"],
    "pyramid": ["01238", "76548", "04518", "15628", "26738", "37408"],
}
CORNERS = torch.tensor([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))])
DIMS = {"line": 1, "triangle": 2, "quad": 2} | dict.fromkeys(list(FILLINGS)[3:], 3)


def box(kind, cells, *, jitter=0.0, grading=1.0, seed=0, dtype=torch.float32):
    dim = DIMS[kind]
    lattice = torch.cartesian_prod(*[torch.arange(cells + 1)] * dim).view(-1, dim)
    shift = torch.rand(lattice.shape, generator=torch.Generator().manual_seed(seed)) - 0.5
    pos = ((lattice + jitter * shift.double() * (lattice % cells > 0)) / cells) ** grading
    stride = (cells + 1) ** torch.arange(dim).flip(0)
    corners = (lattice < cells).all(1).nonzero() + CORNERS[: 2**dim, :dim] @ stride
    if kind == "pyramid":
        centres = len(pos) + torch.arange(len(corners))
        pos = torch.cat([pos, pos[corners].mean(1)])
        corners = torch.cat([corners, centres[:, None]], dim=1)
    index = torch.cat([corners[:, [int(i) for i in cell]] for cell in FILLINGS[kind]])
    return pygno.from_cells(pos.to(dtype), {kind: index})


def saddle(cells, seed=0):
    flat = box("triangle", cells, jitter=0.3, seed=seed)
    height = (flat.pos - 0.5).prod(1, keepdim=True)
    return pygno.from_cells(torch.cat([flat.pos, height], dim=1), flat.cells())


def sphere(subdivisions, dtype=torch.float32):
    import trimesh

    ball = trimesh.creation.icosphere(subdivisions)
    return pygno.from_cells(torch.tensor(ball.vertices, dtype=dtype), {"triangle": ball.faces})


def cloud(n, dim, seed=0):
    return pygno.from_points(torch.rand(n, dim, generator=torch.Generator().manual_seed(seed)))
