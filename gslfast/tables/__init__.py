"""Tables of counts, from files and objects.

Imports run one way: `read` calls `formats`, which give cells, and `layouts`, which find the `Table` in them.
"""
