"""The base layer that every other package imports: errors, `Strings`, `Ragged`, kernels, threads and options."""
