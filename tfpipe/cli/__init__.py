"""The command-line interface: flag parsing, help and exit codes."""
