"""How well any parameters fit a table, and the verdict on them, whichever solver made them."""
