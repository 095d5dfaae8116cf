"""Allocates loopback ports for servers."""

import atexit
import socket

# Below the ephemeral range, so that no outgoing connection takes a port while its server is down.
PORT_RANGE = range(20_000, 30_000)


def reserve_port() -> int:
    """Returns a free TCP port that no other caller, in any process, gets until this process exits.

    The reservation is a UDP socket bound to the same port number.
    """
    for port in PORT_RANGE:
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            reservation.close()
        else:
            atexit.register(reservation.close)
            return port
    raise OSError(f"No port from {PORT_RANGE[0]} to {PORT_RANGE[-1]} is free.")
