"""The stream processors: the dispatcher, the scheduler, batches, callbacks and the outbox."""
