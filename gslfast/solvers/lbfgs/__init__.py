"""The descent for tables too large for Newton's method, from about 40 lines a side to the largest sparse ones."""
