"""Where the first release's pickles find the function that rebuilds a codec."""

from ..codec import restored as _restored  # noqa: F401
