"""The one error that users are meant to see."""


class InputError(Exception):
    """Something the user can mend. The message names the file, the cause and the remedy."""


def refused(path: object, error: OSError) -> InputError:
    """For a path that the system will not open."""
    return InputError(f"{path}: cannot be used ({error.strerror}). Check the path and its permissions.")
