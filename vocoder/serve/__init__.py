"""`vocoder serve`: a voice behind HTTP and a WebSocket, on one event loop. It needs the `serve` extra."""
