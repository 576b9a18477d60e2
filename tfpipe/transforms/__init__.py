"""The steps between reading and encoding that drop or split documents."""
