"""The steps of `reach batch`: prepare a file, start and watch its batch, fetch the outcomes, and write them out."""
