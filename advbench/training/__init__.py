"""Lightning's training loop, with exact resuming and several ranks. It imports Lightning."""
