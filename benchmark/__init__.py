"""Measures Agent-Reach beside other systems that make a call or an event durable. Run it with `python -m benchmark`."""
