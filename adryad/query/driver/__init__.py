"""The driver: runs an action's jobs from the script, with its loops, persists and commits."""
