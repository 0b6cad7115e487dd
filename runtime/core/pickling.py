"""Where the first release's pickles find the function that rebuilds a codec."""

from ..storage.pickling import _restored  # noqa: F401
