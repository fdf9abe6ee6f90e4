"""The wire protocol: data frames, control messages and TLS."""
