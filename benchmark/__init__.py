"""Measures Agent-Reach beside other systems that make a tool call durable. Run it with `python -m benchmark`."""
