"""What the kernels are written in: flat views of memory, explicit vectors and single instructions. No rule is here."""
