"""Standard and adversarial training of classifiers."""
