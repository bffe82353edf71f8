"""The networks. They know nothing of files, training or plots.

Axes: B episodes, S supports, Q queries, N = S + Q nodes, n classes, D feature width, W word width,
A supplementary words. Equation numbers are the papers' own; docs/method.md spells them out.
"""
