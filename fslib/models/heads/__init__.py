"""The few-shot methods, one a file. docs/method.md says how each differs from its paper."""
