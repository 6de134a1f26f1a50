"""`build` and `verify`: write an experiment's trainers, and prove them identical to the model."""
