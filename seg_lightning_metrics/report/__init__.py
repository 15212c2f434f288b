"""The `Report`, and all that is made from it: summaries, comparisons, figures, files."""
