"""From a command line to a running task. The only package that knows Hydra."""
