"""Lists the packages, which pyproject.toml cannot find by itself because `lib/` installs as `tickmt`."""

from setuptools import find_packages, setup

setup(packages=["tickmt", "tickmt.configs", *(f"tickmt.{name}" for name in find_packages("lib"))])
