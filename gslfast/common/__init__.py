"""Provide what every part of the package may use: errors, options, safe writing and digests of code."""
