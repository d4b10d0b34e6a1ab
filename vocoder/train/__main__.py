import sys

from vocoder.train.command import main

sys.exit(main())
