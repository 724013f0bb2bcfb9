"""Ground-truth labels for attacks, and the datasets that classifiers are trained on."""
