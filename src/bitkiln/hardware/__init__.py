"""The trainer as a circuit: its plan and schedule, its Verilog, and the tools that check it."""
