"""The workers' side of `--checkpoint`: finished vertices and slow calls are kept, and found again."""
