"""The workers' side of `--checkpoint`, which stores finished vertices and slow calls."""
