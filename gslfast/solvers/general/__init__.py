"""Fit dense tables by Newton's method, under any terms and either likelihood."""
