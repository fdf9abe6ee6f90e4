"""Files that users read and write: how to find, split, parse and commit them."""
