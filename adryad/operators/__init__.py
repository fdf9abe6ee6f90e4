"""The programs that queries run in workers."""
