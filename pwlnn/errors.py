"""The exceptions. Each message names the cause and the fix. This file is copied into bundles."""


class PwlnnError(Exception):
    """Base of every error that pwlnn raises on purpose. The command line exits with status 2."""


class OptionError(PwlnnError, ValueError):
    """An argument or option has a value that cannot be used."""


class DataError(PwlnnError, ValueError):
    """A log or an array cannot be read or used."""


class FileError(PwlnnError):
    """A saved file is missing, damaged or too new, or a result cannot be written."""


class IdentificationError(PwlnnError):
    """The data cannot give a model that deserves trust."""


class TuningError(PwlnnError):
    """No controller can be given for this plant, range or bound."""


class ExportError(PwlnnError):
    """A bundle would not, or does not, agree with the model and controller that it was made from."""


class RoundingError(ExportError):
    """A bundle disagrees because float32 has too few digits for its model."""


class DeviceError(PwlnnError):
    """A device, its link or its control loop failed."""


class PwlnnWarning(UserWarning):
    """A result was computed, but part of it rests on an assumption or lies outside the data."""
