"""The same as `tfpipe report`."""

import sys

if __name__ == "__main__":
    # Off the path with this folder: its inspect.py and tokenize.py would hide the standard modules.
    del sys.path[: not sys.flags.safe_path]

    from tfpipe.cli.main import run_script

    run_script("report")
