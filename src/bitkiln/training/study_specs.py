"""The `[sweep]` and `[search]` tables."""

from bitkiln.schema import Spec


class SweepSpec(Spec):
    pass


class SearchSpec(Spec):
    pass
