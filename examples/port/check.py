"""The same check on live modules, as you would write it in a notebook or a test."""

import net
import port
import torch

import samerun

result = samerun.compare(net.Net(), port.Port(), inputs=torch.randn(2, 3, 32, 32))
samerun.assert_match(result)
print(result.parity.verdict)
