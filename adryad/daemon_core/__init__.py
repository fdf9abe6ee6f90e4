"""A daemon's decisions, without I/O. `adryad.daemon` carries them out, and so does the simulator."""
