"""Text recognition with a CRNN: lines, labels, training and scoring."""
