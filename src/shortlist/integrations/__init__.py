"""torch.compile, autograd and Dask. A module here that needs a framework is imported only once the user has it."""
