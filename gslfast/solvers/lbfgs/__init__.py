"""The descent for tables too large for Newton's method, up to the largest sparse ones."""
