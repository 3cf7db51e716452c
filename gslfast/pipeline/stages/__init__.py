"""What the rules call: a module for each, with a function `run(plan, ...)`."""
