"""Which weights train, and at what rate, by the globs among the optimizer's options."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..errors import UsageError
from ..settings.original import WEIGHT_PREFIXES, original_weight_name
from ..settings.training import OptimizerOptions


def rate_factors(names: Sequence[str], options: OptimizerOptions) -> dict[str, float]:
    """Returns the factor on the learning rate for each of the weights' `names` that trains."""
    trained = _matching(names, "variables", options.variables or ["*"]) - _matching(names, "frozen", options.frozen)
    if not trained:
        raise UsageError("every weight is frozen, so there is nothing to train")
    factors = {name: 1.0 for name in names if name in trained}
    for glob, factor in options.rate_factors.items():
        factors |= dict.fromkeys(_matching(names, "rate_factors", [glob]) & trained, factor)
    return factors


def _matching(names: Sequence[str], option: str, globs: list[str]) -> set[str]:
    for glob in globs:
        if not any(_matches(name, glob) for name in names):
            raise UsageError(f"{option}: {glob!r} matches no weight; they have names like {names[len(names) // 2]}")
    return {name for name in names if any(_matches(name, glob) for glob in globs)}


def _matches(name: str, glob: str) -> bool:
    """Tells whether a glob takes a weight. One in the original's spelling also takes it by its name there."""
    if glob.startswith(WEIGHT_PREFIXES) and fnmatchcase(original_weight_name(name), glob.removesuffix(":0")):
        return True
    return fnmatchcase(name, glob)
