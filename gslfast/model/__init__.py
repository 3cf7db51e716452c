"""What is fitted: the model, its parameters and gauge, and tables made ready for it."""
