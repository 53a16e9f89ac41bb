import sys

from optest.cli import main

sys.exit(main())
