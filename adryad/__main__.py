from adryad.cli import main

main()
