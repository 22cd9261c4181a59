import sys

from loopgrad.cli import main

sys.exit(main())
