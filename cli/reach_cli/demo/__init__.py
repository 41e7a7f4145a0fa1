"""`reach demo`: sample tools, and a tour of the product against them."""
