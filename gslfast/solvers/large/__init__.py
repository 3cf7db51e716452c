"""The solver for one large or sparse table. Its memory grows with the non-zeros and with (n + m) k."""
