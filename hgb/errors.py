"""The errors that hgb raises for things a user can fix."""


class InputError(ValueError):
    """Data or a parameter that hgb cannot use."""


class ModelFileError(ValueError):
    """A file that is not a whole hgb model."""
