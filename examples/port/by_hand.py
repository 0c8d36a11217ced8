"""The usual check of a port: copy the weights, run one batch, and call assert_close."""

import net
import port
import torch

torch.manual_seed(0)
reference, candidate = net.Net().eval(), port.Port().eval()

attention = reference.attention
pieces = attention.query, attention.key, attention.value
candidate.attn.qkv.weight.data = torch.cat([piece.weight for piece in pieces])
candidate.attn.qkv.bias.data = torch.cat([piece.bias for piece in pieces])
candidate.attn.proj.load_state_dict(attention.out.state_dict())
candidate.embed.load_state_dict(reference.patches.state_dict())
candidate.ln.load_state_dict(reference.norm.state_dict())
candidate.classifier.load_state_dict(reference.head.state_dict())

images = torch.randn(2, 3, 32, 32)
torch.testing.assert_close(candidate(images), reference(images))
print("assert_close passed")
