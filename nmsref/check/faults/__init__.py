"""The catalogue of faults, and the model in which they are planted. To add a fault, write one subclass of `Fault`.

The model shares nothing with the reference, on purpose.
"""

from nmsref.check.faults import boxes, calls, caps, classes, loop, mixups, output, overlap, scores, variations
from nmsref.check.faults.fault import Fault, Form, Weight

__all__ = ["FAULTS", "Fault", "Form", "Weight"]

_GROUPS = [
    module.__name__ for module in (scores, boxes, overlap, mixups, classes, loop, caps, output, calls, variations)
]

FAULTS: dict[str, Fault] = {
    fault.id: fault for fault in sorted(Fault.catalogue, key=lambda each: _GROUPS.index(each.__module__))
}
"""Of two faults that explain a port equally well, the earlier is named."""
