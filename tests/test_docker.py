"""The images cannot be built here, but pip would refuse pins that clash, and the installed metadata shows those."""

import re
from importlib.metadata import requires

from helpers import ROOT, read_lines
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def pins(name):
    pairs = (line.split("==") for line in read_lines(ROOT / name) if not line.startswith("#"))
    return {canonicalize_name(package): version for package, version in pairs}


def requirements(package, extras=()):
    """Yields all that the installed `package` needs, directly or not."""
    for requirement in map(Requirement, requires(package) or []):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield requirement
            yield from requirements(requirement.name, requirement.extras)


def test_the_images_pins_suit_the_libraries_that_need_them():
    image_pins = pins("docker/constraints.txt")
    assert not image_pins.keys() & pins("constraints.txt").keys()
    extras = re.search(r"extras=([\w,]+)", (ROOT / "docker/install.sh").read_text())[1].split(",")
    for requirement in requirements("tickmt", extras):
        version = image_pins.get(canonicalize_name(requirement.name))
        assert version is None or version in requirement.specifier, requirement
