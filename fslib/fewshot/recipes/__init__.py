"""The ways to train a backbone, one a file. Each gives a plan for the one training loop."""

from typing import TYPE_CHECKING, Any

from fslib.core.registry import Registry

if TYPE_CHECKING:
    from fslib.core.training import Plan
    from fslib.fewshot.experiment import Experiment
    from fslib.models.encoder import Encoder


class Recipe:
    SETTINGS: tuple[str, ...] = ()  # the optional settings that it reads
    DEFAULTS: dict[str, dict[str, Any]] = {}  # for each profile, the settings that suit it
    END_TO_END = False  # whether it trains the head too. If not, the head trains afterwards, on cached features

    @staticmethod
    def plan(experiment: "Experiment", encoder: "Encoder", head: Any) -> "Plan":
        """`head` is None unless the recipe is END_TO_END."""
        raise NotImplementedError


RECIPES: Registry[type[Recipe]] = Registry(__name__)
