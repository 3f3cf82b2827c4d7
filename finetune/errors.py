"""The one error that users are meant to see."""


class UserError(Exception):
    """A mistake that the user can fix. The message says what, where, and the remedy."""
