"""From a config and the store to the orders of a run, and what the user is told of it."""
