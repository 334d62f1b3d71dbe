"""The errors that reach users as one message instead of a traceback."""


class UserError(Exception):
    """A mistake in what the user supplied. The message names the cause and, where there is one, the remedy."""


class NonFiniteError(Exception):
    """A model produced NaN or infinity. The message names the row and the layer."""


class Incomplete(Exception):
    """Items that an experiment needs are not in the store, and this invocation will not put them there."""
