"""What a user waits for in a new process. These are timed by the clock on the wall."""

import os
import subprocess
import sys
import tempfile
import time

from .timing import Trial

NO_TORCH = "assert 'torch' not in sys.modules"


def script(code: str) -> Trial:
    """None of these should need torch, and the trial fails if one imports it. numba's cache starts empty."""

    def trial() -> float:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", f"import sys\n{code}\n{NO_TORCH}"]
            start = time.perf_counter()
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"NUMBA_CACHE_DIR": cache})
            return time.perf_counter() - start

    return trial


def command(argument: str) -> Trial:
    """`ns-bench` with one argument."""
    imports = "from contextlib import suppress\nfrom ns_agents.bench.cli import main"
    return script(f"{imports}\nwith suppress(SystemExit): main([{argument!r}])")
