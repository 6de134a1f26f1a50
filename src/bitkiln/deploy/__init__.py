"""`build` and `verify`: write an experiment's trainers, and prove them identical to the model."""

from bitkiln.deploy.building import Build, build
from bitkiln.deploy.comparison import Mismatch
from bitkiln.deploy.verifying import Verification, verify

__all__ = ["Build", "Mismatch", "Verification", "build", "verify"]
