"""Monitoring: progress, the dashboard and the report, all made from the manager's job events."""
