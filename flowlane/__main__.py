"""`python -m flowlane` is the `flowlane` command."""

from .cli import main

main()
