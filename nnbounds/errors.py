"""Errors that bad input causes. The command line prints their message and exits with status 2."""


class NNBoundsError(Exception):
    """Something that the user can put right. The message names the cause."""


class ModelError(NNBoundsError):
    """The model cannot be read, is ill-typed, or uses something unsupported."""


class InputError(NNBoundsError):
    """The inputs or labels cannot be read, or do not fit the model."""


class UsageError(NNBoundsError):
    """An option is wrong, or a result cannot be written."""


class CertificateError(NNBoundsError):
    """A file is not a certificate that this version can read."""
