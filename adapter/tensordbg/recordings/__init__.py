"""Reading recordings and foreign dumps, playing them back, and comparing them."""
