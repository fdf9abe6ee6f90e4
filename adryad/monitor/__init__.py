"""Views of the manager's news: progress, the dashboard and the report."""
