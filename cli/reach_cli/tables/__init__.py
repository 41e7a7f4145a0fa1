"""Rows in CSV, TSV, JSON and JSON Lines files, and how they become a tool's parameters. Nothing here needs a broker."""
