"""From logits and probabilities to labels and histograms."""
