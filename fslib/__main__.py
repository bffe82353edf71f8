"""`python -m fslib`, which is how torchrun starts it."""

from fslib.bench.cli import main

raise SystemExit(main())
