"""The learning rules. Each is written once, against the graph; no back end knows them."""
