"""Lets trio start under Wine 8, which lacks the socket control SIO_BSP_HANDLE_SELECT."""

from trio._core import _io_windows

_underlying_socket = _io_windows._get_underlying_socket
_io_windows._get_underlying_socket = lambda sock, *, which=None: _underlying_socket(sock)
