"""Benchmarks of tfpipe against the fastest peers. Run `make bench`; docs/benchmarks.md has the method."""
