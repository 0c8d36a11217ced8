"""`make gpu-test`: the CUDA paths, through the jobs and without MLflow. See docs/backends.md."""

from . import clouds, comparisons, measures, recognisers  # noqa: F401  (they enter their checks)
