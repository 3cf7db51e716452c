"""The descent for dense tables under any terms and either likelihood."""
