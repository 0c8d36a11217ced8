"""Worker processes, their environments and the framework adapters inside them."""
