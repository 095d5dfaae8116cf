#!/usr/bin/env python3
import os
from pathlib import Path

from trodden.cli import main

if __name__ == "__main__":
    # A checkout is not an installed package, so subprocesses need it on PYTHONPATH.
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    main()
