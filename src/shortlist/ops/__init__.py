"""One file for each operator: its signature, its validation, and the problem that it hands to the kernels."""
