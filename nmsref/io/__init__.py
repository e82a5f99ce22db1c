"""Reading the files that users have, and writing files for them."""
