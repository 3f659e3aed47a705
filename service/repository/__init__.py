"""The model repository: what `--models` holds, loaded, and kept up to date."""
