import gc
import sys

from vocoder.cli import main


def run() -> None:
    status = main()
    if "pycuda" not in sys.modules:  # whose destructors must run
        gc.freeze()  # the collection at exit would take a tenth of a short run
    sys.exit(status)


if __name__ == "__main__":
    run()
