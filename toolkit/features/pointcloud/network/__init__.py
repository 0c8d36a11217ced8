"""Point Transformer V3 and its binary layer in plain PyTorch. Only a worker loads this."""
