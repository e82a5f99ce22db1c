"""A mutation benchmark for `nmsref check`. Run it with `python -m mutation`."""
