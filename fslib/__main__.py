"""`python -m fslib`, which is how torchrun starts it."""

from fslib.cli import main

raise SystemExit(main())
