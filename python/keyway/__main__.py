"""python -m keyway is the keyway command."""

from keyway._command import main

main()
