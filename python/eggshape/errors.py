"""The exceptions that eggshape raises. Each has a message that says where and why."""


class Error(Exception):
    """The base of all the others."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class ModelError(Error, ValueError):
    """A model is malformed."""


class RulesError(Error, ValueError):
    """A rule or an assumption is malformed, or contradicts the model."""


class UnsupportedError(Error, NotImplementedError):
    """A model or an argument asks for what eggshape or the target lacks, or passes a limit."""


class InputError(Error, ValueError):
    """An input is missing, or has the wrong name, dtype or shape."""


class RunError(Error, RuntimeError):
    """The data made a run fail, or the run was terminated."""


class CheckError(Error):
    """An optimized model does not give what the original gives."""
