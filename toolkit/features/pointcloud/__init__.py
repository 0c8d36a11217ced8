"""The `pointcloud` recipe: latency and cost of Point Transformer V3, float and binary."""
