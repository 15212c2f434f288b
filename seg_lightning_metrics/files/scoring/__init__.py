"""From the files of each case to the report."""
