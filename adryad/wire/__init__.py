"""What crosses between processes: data frames and control messages."""
