"""The job manager: a core that decides without I/O, and a thin server around it."""
