"""Save the model's weights as net.pt, and export it as net.onnx."""

import torch
from net import build

torch.manual_seed(0)
model = build().eval()  # a real project would load its trained weights here
torch.save(model.state_dict(), "net.pt")

images = torch.randn(2, 3, 32, 32)
torch.onnx.export(model, (images,), "net.onnx", dynamic_shapes=[{0: "batch"}], verbose=False)
