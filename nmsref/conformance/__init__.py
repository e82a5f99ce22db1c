"""Finding out whether an NMS follows the rules, and if not, why."""
