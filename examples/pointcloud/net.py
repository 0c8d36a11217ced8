"""A small segmenter of point clouds: one EdgeConv layer over each point's nearest neighbours."""

import torch
from torch import Tensor, nn

NEIGHBOURS, CLASSES = 16, 20


class Search(nn.Module):
    def forward(self, xyz: Tensor) -> Tensor:
        """Return the indices of each point's neighbours, as (points, neighbours)."""
        return torch.cdist(xyz, xyz).topk(NEIGHBOURS, largest=False).indices


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.search = Search()
        self.edges = nn.Sequential(nn.Linear(9, 32), nn.ReLU(), nn.Linear(32, 64))
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(64, CLASSES))

    def forward(self, points: Tensor) -> Tensor:
        """Take (points, 6) of position and colour, and return (points, classes)."""
        xyz = points[:, :3]
        nearest = self.search(xyz)
        edges = torch.cat([xyz[nearest] - xyz[:, None], points[nearest]], dim=-1)
        return self.head(self.edges(edges).amax(dim=1))


def build() -> nn.Module:
    return Segmenter()  # a real project would load its trained weights here
