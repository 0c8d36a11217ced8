"""The speed table: training steps, alone and under DDP, and image loading, on two backends."""
