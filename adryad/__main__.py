"""`python -m adryad`, which runs the command."""

from adryad.cli import main

main()
