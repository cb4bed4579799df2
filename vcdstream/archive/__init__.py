"""A source's rolling archive, and the search of it for references that were added later."""
