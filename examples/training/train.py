"""Train a small classifier. It sets PyTorch's seed, and still does not repeat."""

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)

names = ["cat", "dog", "fox", "owl", "bee", "elk"] * 32
classes = {name: index for index, name in enumerate(set(names))}
labels = torch.tensor([classes[name] for name in names])
features = torch.randn(6, 16).repeat(32, 1) + torch.randn(192, 16)

model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 6))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
rng = np.random.default_rng()

for epoch in range(3):
    for x, y in zip(features.split(32), labels.split(32), strict=True):
        if epoch > 0:  # augment after the first epoch
            x = x + torch.tensor(rng.normal(0, 0.1, x.shape), dtype=torch.float32)
        loss = nn.functional.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.4f}")
