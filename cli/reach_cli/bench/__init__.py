"""Load tests of a broker: what `reach bench` and the comparison with other systems share."""
