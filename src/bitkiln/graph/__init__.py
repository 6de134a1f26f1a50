"""One training step as a graph: tracing, number formats, lowering and the reference meaning."""
