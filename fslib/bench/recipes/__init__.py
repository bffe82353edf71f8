"""The ways to train a backbone and a head, one a file."""

from fslib.bench.experiment import Recipe
from fslib.bench.recipes.fast import Fast
from fslib.bench.recipes.paper import Paper

RECIPES: dict[str, Recipe] = {"fast": Fast(), "paper": Paper()}
