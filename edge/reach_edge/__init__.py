"""The edge: WebSocket and HTTP on one port, each a thin face on the broker."""
