"""Operators whose verdict follows from their formula. Each is built from ``(dim, radius)``."""

import torch
from scipy.spatial import KDTree

import pygno
from pygno.nn import GNOConv


def gno(**options):
    return lambda dim, radius: GNOConv(2, 3, dim, radius, hidden=(16,), **options)


def global_gno(dim, radius):
    return GNOConv(2, 3, dim, None, hidden=(16,))


def stacked(dim, radius):
    first = GNOConv(1, 4, dim, radius, hidden=(8,), mollifier="quartic")
    second = GNOConv(4, 2, dim, radius, hidden=(8,))
    return lambda d: second(first(d.x, d.pos, d.quad_weight).tanh(), d.pos, d.quad_weight)


def ball_sum(d, radius, weight):
    ptr, index = pygno.ops.to_csr(pygno.radius_graph(d.pos, radius), len(d.x), len(d.x))
    return pygno.ops.aggregate(torch.cat([d.x * weight[:, None], weight[:, None]], 1), ptr, index)


def ball_mean(d, radius, weight):
    total = ball_sum(d, radius, weight)
    return total[:, :-1] / total[:, -1:]


def attention(d, weight):
    features = torch.cat([d.x, d.x.cos()], dim=1)[None, None]
    mask = weight.log().expand(1, 1, len(weight), -1)
    return torch.nn.functional.scaled_dot_product_attention(*[features] * 3, attn_mask=mask)[0, 0]


def nearest(d, k):
    return torch.from_numpy(KDTree(d.pos.numpy()).query(d.pos.numpy(), min(k, len(d.x)))[1])


def knn_integral(d):
    index = nearest(d, 12)
    return (d.x * d.quad_weight[:, None])[index].sum(1)


def mesh_gnn(d, hops=3):
    x = d.x
    for _ in range(hops):
        total, count = torch.zeros_like(x), torch.zeros_like(x)
        for index in d.cells().values():
            for corner in index.T:
                total.index_add_(0, corner, x[index].mean(1))
                count.index_add_(0, corner, torch.ones_like(x[corner]))
        x = (total / count).tanh()
    return x


def ones(d):
    return torch.ones_like(d.quad_weight)


def of(function):
    return lambda dim, radius: lambda d: function(d, radius)


def saturated_sum(activation):
    def make(dim, radius):
        first, second = (
            GNOConv(1, 4, dim, radius, hidden=(8,), mollifier="quartic"),
            torch.nn.Linear(4, 4),
        )

        def operator(d):
            hidden = first(d.x, d.pos, d.quad_weight)
            return hidden + activation(second(hidden).sum(0))

        return operator

    return make


def transformer(dim, radius):
    lift = torch.nn.Linear(1 + dim, 8)
    block = torch.nn.TransformerEncoderLayer(8, 1, 16, dropout=0.0, batch_first=True)
    return lambda d: block(lift(torch.cat([d.x, d.pos], 1))[None])[0]


def standardised(d, weight):
    centred = d.x - weight @ d.x / weight.sum()
    return centred / (weight @ centred**2 / weight.sum() + 1e-5).sqrt()


CONVERGENT = {
    "gno": gno(),
    "mollified": gno(mollifier="quartic"),
    "scalar bump": gno(kernel="scalar", mollifier="bump"),
    "full integral": gno(kernel="full", normalize=False),
    "mollified integral": gno(mollifier="cosine", normalize=False),
    "global": global_gno,
    "stacked": stacked,
    "pointwise": of(lambda d, r: d.x.sin()),
    "skip": of(lambda d, r: d.x + ball_mean(d, r, d.quad_weight)),
    "rectified": of(lambda d, r: ball_mean(d, r, d.quad_weight).relu()),
    "ball integral": of(lambda d, r: ball_sum(d, r, d.quad_weight)),
    "domain integral": of(lambda d, r: (d.quad_weight @ d.x).expand_as(d.x)),
    "weighted attention": of(lambda d, r: attention(d, d.quad_weight)),
    "weighted norm": of(lambda d, r: standardised(d, d.quad_weight)),
    "saturated integral": of(lambda d, r: d.x + (d.quad_weight @ d.x / d.quad_weight.sum()).tanh()),
}
DIVERGENT = {
    "sum": of(lambda d, r: ball_sum(d, r, ones(d))[:, :1]),
    "skip and faint sum": of(lambda d, r: d.x + 1e-3 * ball_sum(d, r, ones(d))[:, :1]),
    "log-sum-exp": of(lambda d, r: d.x.logsumexp(0).expand_as(d.x)),
}
DENSITY_DEPENDENT = {
    "ball mean": of(lambda d, r: ball_mean(d, r, ones(d))),
    "global mean": of(lambda d, r: d.x.mean(0).expand_as(d.x)),
    "attention": of(lambda d, r: attention(d, ones(d))),
}
COLLAPSING = {
    "knn": of(lambda d, r: d.x[nearest(d, 8)].mean(1)),
    "weighted knn": of(lambda d, r: knn_integral(d)),
    "mesh gnn": of(lambda d, r: mesh_gnn(d)),
}
# Which of the other verdicts these get depends on the mesh and the seed.
DISGUISED = {
    "sum behind tanh": saturated_sum(torch.tanh),
    "sum behind softsign": saturated_sum(torch.nn.functional.softsign),
    "transformer": transformer,
    "instance norm": of(lambda d, r: standardised(d, ones(d))),
    "root of the weights": of(lambda d, r: ball_mean(d, r, d.quad_weight.sqrt())),
    "offset mean": of(lambda d, r: 101325 + 10 * ball_mean(d, r, ones(d))),
    "small channel": of(lambda d, r: torch.cat([1e4 * d.x, ball_mean(d, r, ones(d))], 1)),
    "faint mean": of(lambda d, r: ball_mean(d, r, d.quad_weight) + 0.02 * d.x.mean(0)),
}
CASES = {
    name: (make, verdict)
    for verdict, group in {
        "converges": CONVERGENT,
        "diverges": DIVERGENT,
        "density-dependent": DENSITY_DEPENDENT,
        "collapses": COLLAPSING,
    }.items()
    for name, make in group.items()
}
