"""The readers of other people's files. Each gives `Recording`s, and is imported on use."""
