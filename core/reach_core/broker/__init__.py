"""Admitting, executing, awaiting and cancelling calls: the one pipeline behind every face and both paths."""
