"""Benchmarks of shortlist beside its peers. Run `python -m benchmarks --help` from the repository's root."""
