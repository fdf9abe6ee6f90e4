"""Views of the manager's event: progress, the dashboard and the report."""
