import gc
import sys

from vocoder.cli import main


def run() -> None:
    status = main()
    gc.freeze()  # the collection at exit would take a tenth of a short run
    sys.exit(status)


if __name__ == "__main__":
    run()
