"""What the jobs do: a module per step, whose `run(order, output)` carries out one order."""
