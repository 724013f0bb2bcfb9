"""The entry point of a rank that rank 0 spawned. Its argument is the rendezvous address."""

import os
import sys
from threading import Thread

from advbench.runtime.ranks import join_process_group


def _exit_with_parent() -> None:
    """Rank 0's end of the stdin pipe closes however that process exits."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    Thread(target=_exit_with_parent, daemon=True).start()
    os.write(1, b".")  # Rank 0 waits for this byte before it joins.
    os.dup2(2, 1)
    join_process_group(sys.argv[1])
