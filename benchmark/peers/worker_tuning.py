"""What the peers' Python workers share."""

import gc


def relax_garbage_collector() -> None:
    """Spend as little on collection as the broker does."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)
