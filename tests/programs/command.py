"""The command line, with the `arguments` that it is launched with."""

import signal

from nf_uncertainty.cli import main

if __name__ == "__main__":
    # A test run in the background would otherwise hand down an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main(globals()["arguments"])
