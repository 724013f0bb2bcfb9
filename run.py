"""The `advbench` command, for running from a checkout."""

from advbench.cli import main

if __name__ == "__main__":
    main()
