"""The other libraries. Each module's `ways(job)` yields its fastest ways to do a job, or none if it has none.

Whatever a user could do once, such as building a model or changing the data's layout, is done before the timing.
"""

import importlib
from types import ModuleType

ON_CPU = ("numpy", "torch", "onnxruntime", "openvino", "opencv")
ON_GPU = ("torch", "jax", "cupy")


def load(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")
