"""The GPU back ends: kernels written once in Python, lowered to CUDA C and OpenCL C."""
