"""From arrays to per-case records and scores. Nothing here knows of Lightning, files or figures."""
