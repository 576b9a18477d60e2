"""Runs `tfpipe install_gensim`."""

import sys

if __name__ == "__main__":
    # Removes this directory from sys.path: its inspect.py and tokenize.py would shadow the standard modules.
    del sys.path[: not sys.flags.safe_path]

    from tfpipe.cli.main import run_script

    run_script("install_gensim")
