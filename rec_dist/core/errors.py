class UserError(Exception):
    """A fault in the input or the settings. The message alone tells the user what to mend."""
