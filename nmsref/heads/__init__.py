"""What a model outputs, where each number lies in it, and how its input was made from the picture."""
