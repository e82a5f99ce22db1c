"""Workloads, and measuring backends on them."""
