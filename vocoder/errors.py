"""What the package raises and warns with."""


class VocoderError(Exception):
    """Any failure. The message names the cause and, where there is one, the cure."""


class InputError(VocoderError):
    """A failure caused by a file, an array or an option. The command line exits with status 2 on these."""


class VocoderWarning(UserWarning):
    """The work goes on, but its result may not be what was meant."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)
