"""The script's side: picks or starts a cluster, submits jobs and reads their results."""
