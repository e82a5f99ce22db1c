"""The inputs that a port is given. Those that aim at one fault are with that fault."""
