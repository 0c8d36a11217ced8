"""The causes for which two runs of a script can differ, and what mends each."""

# Each is a value that the script takes from somewhere. Pinned, it is the same in every run.
VALUES = (
    "torch_random",
    "numpy_random",
    "python_random",
    "unseeded_generator",
    "hash_seed",
    "clock",
)
# Each is a way of working. Pinned, it may give other results than before, but always the same.
WAYS = ("nondeterministic_kernel", "uninitialised_memory", "file_order", "threads")

EVIDENCE = {
    "torch_random": "PyTorch's global generator is drawn from before it has a seed.",
    "numpy_random": "NumPy's global generator is drawn from before it has a seed.",
    "python_random": "Python's `random` is drawn from before it has a seed.",
    "unseeded_generator": "A generator takes its seed from the system. Global seeds miss it.",
    "hash_seed": "The result follows the hash of a string, most often by the order of a set.",
    "clock": "The result follows the time that the script reads.",
    "nondeterministic_kernel": "An operator gives different results for the same arguments.",
    "uninitialised_memory": "A tensor is read before it has been filled.",
    "file_order": "The result follows the order in which a folder is listed.",
    "threads": "The result follows how the work is split among CPU threads.",
}
REMEDIES = {
    "torch_random": "torch.manual_seed(0)  # before the model is built",
    "numpy_random": "numpy.random.seed(0)  # at the start",
    "python_random": "random.seed(0)  # at the start",
    "unseeded_generator": "Give it a seed, as in numpy.random.default_rng(0) or random.Random(0).",
    "hash_seed": "sorted(set(...)) where a set gives an order, or run with PYTHONHASHSEED=0",
    "clock": "Use a constant for a seed, and count steps instead of seconds.",
    "nondeterministic_kernel": "torch.use_deterministic_algorithms(True)",
    "uninitialised_memory": "torch.zeros(...) for torch.empty(...) or torch.Tensor(n), or fill it",
    "file_order": "sorted(os.listdir(...)), and the same around glob, iterdir and walk",
    "threads": "torch.set_num_threads(1)  # or another fixed number, if that repeats",
    "shifted_draws": "with torch.random.fork_rng(): ...  # around the part that only one run has",
    "code": "Take the change back.",
    "data": "Give both runs the same files.",
    "packages": "Install the same versions for both runs.",
    "weights": "model.load_state_dict(checkpoint['model'])  # saved in the dtype that it trains in",
    "optimizer_state": "optimizer.load_state_dict(checkpoint['optimizer'])  # it casts to the "
    "parameters' dtype",
    "learning_rate": "Build the scheduler, and only then load its state and the optimizer's.",
    "random_state": "Save torch.get_rng_state(), numpy.random.get_state() and random.getstate(). "
    "Set them last before the loop, and seed nothing after that.",
    "data_order": "Restore the sampler's epoch or generator, and skip the batches already used.",
}
