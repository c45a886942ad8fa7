"""A reader for each format. All give `Contents`, and none runs code or resolves an entity."""
