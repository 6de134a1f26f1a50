"""The circuit of a design, in Amaranth."""
